"""The host's side of a run: it turns settings into a plan, picks devices, drives the chunks and resumes."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Loads `Trainer` on first use, because the command line needs this package's signals before it imports JAX."""
    if name != "Trainer":
        raise AttributeError(f"module 'jaxrl.trainer' has no attribute {name!r}")
    from jaxrl.trainer.trainer import Trainer

    return Trainer
