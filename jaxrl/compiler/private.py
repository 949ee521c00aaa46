"""Holds all that the compiler takes from JAX that is not public. If JAX has moved it, the error is `Unsupported`."""

import importlib
from typing import Any

import jax
from jax.extend.random import threefry_2x32

from jaxrl.compiler.graph import Unsupported


@jax.jit  # All draws of one shape then share a trace.
def threefry2x32(*words: jax.Array) -> Any:
    return _imported(threefry_2x32.__module__, "_threefry2x32_lowering")(*words, use_rolled_loops=False)


def streams_of_bits(*arguments: Any) -> Any:
    return _imported("jax._src.random.prng", "_raw_bits_to_random_bits")(*arguments)


def erf_inv(x: jax.Array) -> Any:
    return _imported("jax._src.pallas.utils", "erf_inv_lowering_helper")(x)


def _imported(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        raise Unsupported(f"the random numbers of JAX {jax.__version__}, which has no {module}.{name}") from None
