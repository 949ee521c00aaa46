"""The optional packages."""

import importlib.util

from jaxrl.config.errors import ConfigError

_PACKAGES = {
    "video": {"av": "av"},
    "export": {"onnx": "onnx"},
    "tensorboard": {"tensorboard": "tensorboard"},
    "wandb": {"wandb": "wandb"},
    "robots": {"mujoco_playground": "playground", "gymnasium_robotics": "gymnasium-robotics"},
}
"""For each extra, the package that brings each of its modules."""


def require(extra: str, purpose: str, *modules: str) -> None:
    """Of the extra's `modules`, by default all. Imports nothing, so a missing package is refused at once."""
    packages = _PACKAGES[extra]
    if missing := [packages[module] for module in modules or packages if importlib.util.find_spec(module) is None]:
        raise ConfigError(
            f'{purpose} needs the extra `{extra}`: run pip install ".[{extra}]" in a checkout of jaxrl, or'
            f" pip install {' '.join(missing)}"
        )
