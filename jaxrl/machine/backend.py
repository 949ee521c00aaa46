"""Starts JAX's back ends, and keeps the reason if one fails. JAX only logs it, once, and goes on with the CPU."""

import functools
import logging
import os
from typing import NamedTuple

import jax

_PLUGIN_TROUBLE = ("plugin configuration error", "backend failed to initialize")
_OWN_WORDS = (*_PLUGIN_TROUBLE, "NVIDIA GPU may be present")
_MEMORY_FRACTIONS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")


class Backend(NamedTuple):
    platform: str
    """JAX's default platform. It is empty if JAX refused to start."""
    error: str
    """Why JAX refused, or why a plug-in did not load. It is empty if the program had started JAX before."""


@functools.cache
def start() -> Backend:
    errors: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if any(words in str(record.msg) for words in _PLUGIN_TROUBLE):
            errors.append(str(record.exc_info[1]) if record.exc_info else record.getMessage())
        return True

    _logger().filters.insert(0, keep)
    try:
        platform = jax.default_backend().lower()
    except (RuntimeError, AssertionError) as error:  # The second comes when JAX_PLATFORMS leaves it nothing to start.
        platform = ""
        errors.append(str(error))
    finally:
        _logger().removeFilter(keep)
    return Backend(platform, " ".join(" ".join(errors).split()))


def share_gpu_memory() -> None:
    """Has JAX take a GPU's memory as it needs it. By default it takes 75% at once, and Warp must allocate beside that.

    It must be called before JAX starts. Whoever has set one of JAX's variables for memory keeps what they chose.
    """
    if not any(name in os.environ for name in _MEMORY_FRACTIONS):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def gpu_memory_fraction() -> float:
    """Returns the share of a GPU's memory that JAX may take."""
    return next((float(os.environ[name]) for name in _MEMORY_FRACTIONS if os.environ.get(name)), 0.75)


def silence() -> None:
    """Drops JAX's own log of a failed back end, which comes with a traceback. The platform check reports the same."""
    _logger().addFilter(lambda record: not any(words in str(record.msg) for words in _OWN_WORDS))


def _logger() -> logging.Logger:
    return logging.getLogger("jax._src.xla_bridge")
