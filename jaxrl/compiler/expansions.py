"""Primitives that are compiled as JAX functions of simpler ones. Above all, these are the ones behind `jax.random`.

The random ones expand to JAX's own code for them, so keys, bits and integers are exactly JAX's. Two of those functions
are private to JAX, and `_private` is the one place that reaches for them. The tests hold each to `jax.random`.
"""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.random import threefry_2x32
from jax.extend.random import threefry_prng_impl as _threefry

from jaxrl.compiler import keys
from jaxrl.compiler.graph import Unsupported


def of(eqn: Any) -> Callable[..., Any] | None:
    """Returns what an equation of a jaxpr computes, as a function in which keys are words, if it has an expansion."""
    name, takes_key = eqn.primitive.name, [keys.is_key(atom.aval) for atom in eqn.invars]
    if name in _EXPANSIONS:
        return functools.partial(_EXPANSIONS[name], **eqn.params)
    if not any(takes_key):
        return None
    if not all(keys.is_key(variable.aval) for variable in eqn.outvars):
        raise Unsupported(f"the primitive `{name}` on keys")
    # What makes keys out of keys in any other way only moves or selects them, and so does the same to each word.
    axes = tuple(-1 if is_key else None for is_key in takes_key)
    return jax.vmap(functools.partial(eqn.primitive.bind, **eqn.params), axes, -1)


def _private(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        raise Unsupported(f"the random numbers of JAX {jax.__version__}, which has no {module}.{name}") from None


@jax.jit  # All draws of one shape then share a trace.
def _hash(*words: jax.Array) -> Any:
    return _private(threefry_2x32.__module__, "_threefry2x32_lowering")(*words, use_rolled_loops=False)


def _each_key(function: Callable[[jax.Array], jax.Array], words: jax.Array) -> jax.Array:
    return jax.vmap(function)(words.reshape(-1, keys.WORDS))


def _counters(shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """Returns the high and the low word of each element's position."""
    return jnp.zeros(shape, jnp.uint32), jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _log1p(x: jax.Array, **_: Any) -> jax.Array:
    """The quotient makes up for the digits of x that the sum loses (Goldberg 1991)."""
    total = 1 + x
    return jnp.where((total == 1) | (total == jnp.inf), x, jnp.log(total) * (x / (total - 1)))


def _total_order(x: jax.Array) -> jax.Array:
    """Returns integers in the order of IEEE's totalOrder, by which `searchsorted` compares floats."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    bits = jax.lax.bitcast_convert_type(x, jnp.int32)
    return jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


def _top_k(x: jax.Array, k: int, axis: int = -1, **_: Any) -> list[jax.Array]:
    ordered = jnp.sort(x, axis, descending=True), jnp.argsort(x, axis, descending=True)
    return [jax.lax.slice_in_dim(values, 0, k, axis=axis) for values in ordered]


_EXPANSIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["random_wrap", "random_unwrap", "random_clone"], lambda words, **_: words),
    "random_seed": lambda seeds, **_: jax.vmap(_threefry.seed)(seeds.ravel()),
    "random_split": lambda words, shape: _each_key(lambda key: _threefry.split(key, shape), words),
    "random_bits": lambda words, bit_width, shape: _each_key(
        lambda key: _threefry.random_bits(key, bit_width, shape), words
    ),
    "random_fold_in": jnp.vectorize(_threefry.fold_in, signature="(k),()->(k)"),
    "threefry2x32": _hash,
    "iota_2x32_shape": _counters,
    "erf_inv": lambda x: _private("jax._src.pallas.utils", "erf_inv_lowering_helper")(x),
    "log1p": _log1p,
    "lt_to": lambda a, b: _total_order(a) < _total_order(b),
    "le_to": lambda a, b: _total_order(a) <= _total_order(b),
    "top_k": _top_k,
}
"""Each takes the primitive's operands and parameters. A result need only have its elements in the right order."""
