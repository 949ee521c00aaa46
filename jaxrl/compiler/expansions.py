"""Expands primitives to JAX's own code for them: the high-level ones of JAX 0.12, and those behind `jax.random`.

Keys and bits are then exactly JAX's. A typed key is held as a raw one is: as two uint32 words, along a last axis.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry_prng_impl as _threefry

from jaxrl.compiler import private
from jaxrl.compiler.graph import Unsupported

_WORDS = 2


def is_key(aval: Any) -> bool:
    return jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)


def in_words(aval: Any) -> jax.ShapeDtypeStruct:
    """Returns the shape and dtype of an array, or of its words if it holds keys."""
    if not is_key(aval):
        return jax.ShapeDtypeStruct(aval.shape, aval.dtype)
    if str(aval.dtype) != "key<fry>":
        raise Unsupported(f"the type {aval.dtype}, a key of another generator than threefry2x32")
    return jax.ShapeDtypeStruct((*aval.shape, _WORDS), jnp.uint32)


def of(eqn: Any) -> Callable[..., Any] | None:
    """Returns what an equation of a jaxpr computes, as a function in which keys are words, if it has an expansion."""
    name, takes_key = eqn.primitive.name, [is_key(atom.aval) for atom in eqn.invars]
    if name in _EXPANSIONS:
        return functools.partial(_as_traced, eqn)
    if name == "call_hi_primitive" and not any(takes_key):
        return functools.partial(eqn.primitive.to_lojax, **eqn.params)
    if not any(takes_key):
        return None
    if not all(is_key(variable.aval) for variable in eqn.outvars):
        raise Unsupported(f"the primitive `{name}` on keys")
    # What makes keys out of keys in any other way only moves or selects them, and so does the same to each word.
    axes = tuple(-1 if has_words else None for has_words in takes_key)
    return jax.vmap(functools.partial(eqn.primitive.bind, **eqn.params), axes, -1)


def _as_traced(eqn: Any, *operands: Any) -> Any:
    """Expands under the settings that the equation was traced with, which choose how bits are drawn."""
    with eqn.ctx.manager:
        return _EXPANSIONS[eqn.primitive.name](*operands, **eqn.params)


def _each_key(function: Callable[[jax.Array], Any], words: jax.Array) -> Any:
    return jax.vmap(function)(words.reshape(-1, _WORDS))


def _bits(words: jax.Array, bit_width: int, shape: tuple[int, ...], num_streams: int = 1, **_: Any) -> Any:
    if num_streams > 1:
        return _each_key(lambda key: private.streams_of_bits(_threefry, key, bit_width, shape, num_streams), words)
    return _each_key(lambda key: _threefry.random_bits(key, bit_width, shape), words)


def counters(shape: tuple[int, ...], **_: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the high and the low word of each element's position."""
    return np.zeros(shape, np.uint32), np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)


_EXPANSIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["random_wrap", "random_unwrap", "random_clone"], lambda words, **_: words),
    "random_seed": lambda seeds, **_: jax.vmap(_threefry.seed)(seeds.ravel()),
    "random_split": lambda words, shape, **_: _each_key(lambda key: _threefry.split(key, shape), words),
    "random_bits": _bits,
    "random_fold_in": jnp.vectorize(_threefry.fold_in, signature="(k),()->(k)"),
    "threefry2x32": private.threefry2x32,
    "iota_2x32_shape": counters,
    "erf_inv": private.erf_inv,
    "fmuladd": lambda x, y, z: x * y + z,
    "polynomial": lambda x, *factors, **_: functools.reduce(lambda high, low: high * x + low, reversed(factors)),
}
"""Each takes the primitive's operands and parameters. A result need only have its elements in the right order."""
