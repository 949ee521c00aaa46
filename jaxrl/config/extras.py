"""Checks that an optional package is installed before a feature needs it."""

import importlib.util

from jaxrl.config.errors import ConfigError

_PACKAGES = {
    "video": {"av": "av>=13"},
    "view": {"viser": "viser>=1.1,<2", "mjviser": "mjviser>=0.0.17,<0.1"},
    "export": {"onnx": "onnx>=1.17"},
    "tensorboard": {"tensorboard": "tensorboard>=2.18"},
    "wandb": {"wandb": "wandb>=0.20"},
    "tune": {"optuna": "optuna>=5"},
    "warp": {"warp": "warp-lang>=1.20,<1.21"},
    "robots": {"mujoco_playground": "playground>=0.2,<0.3", "gymnasium_robotics": "gymnasium-robotics>=1.4,<1.5"},
}
"""Maps each extra's modules to the packages that bring them, with the same bounds as in pyproject.toml."""


def require(extra: str, purpose: str, *modules: str) -> None:
    """Raises ConfigError if one of the extra's `modules` (by default, all) is missing. It imports none of them."""
    packages = _PACKAGES[extra]
    if missing := [packages[module] for module in modules or packages if importlib.util.find_spec(module) is None]:
        quoted = " ".join(f'"{package}"' for package in missing)
        raise ConfigError(
            f'{purpose} needs the extra `{extra}`: run pip install ".[{extra}]" in a checkout of jaxrl, or'
            f" pip install {quoted}"
        )
