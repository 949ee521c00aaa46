"""The optional packages."""

import importlib.util

from jaxrl.config.errors import ConfigError

_PACKAGES = {
    "video": {"av": "av>=13"},
    "export": {"onnx": "onnx>=1.17"},
    "tensorboard": {"tensorboard": "tensorboard>=2.18"},
    "wandb": {"wandb": "wandb>=0.20"},
    "robots": {"mujoco_playground": "playground>=0.2,<0.3", "gymnasium_robotics": "gymnasium-robotics>=1.4,<1.5"},
}
"""For each extra, the package that brings each of its modules, within the bounds in pyproject.toml."""


def require(extra: str, purpose: str, *modules: str) -> None:
    """Of the extra's `modules`, by default all. Imports nothing, so a missing package is refused at once."""
    packages = _PACKAGES[extra]
    if missing := [packages[module] for module in modules or packages if importlib.util.find_spec(module) is None]:
        quoted = " ".join(f'"{package}"' for package in missing)
        raise ConfigError(
            f'{purpose} needs the extra `{extra}`: run pip install ".[{extra}]" in a checkout of jaxrl, or'
            f" pip install {quoted}"
        )
