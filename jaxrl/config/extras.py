"""The optional packages."""

import importlib.util

from jaxrl.config.errors import ConfigError

_MODULES = {"video": "av", "export": "onnx", "tensorboard": "tensorboard", "wandb": "wandb"}


def require(extra: str, purpose: str) -> None:
    """Imports nothing, so a missing package is refused at once."""
    if importlib.util.find_spec(_MODULES[extra]) is None:
        raise ConfigError(
            f'{purpose} needs the extra `{extra}`: run pip install ".[{extra}]" in a checkout of jaxrl, or'
            f" pip install {_MODULES[extra]}"
        )
