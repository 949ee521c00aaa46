"""Runs the random draws that are in no group through one kernel, which gives JAX's own bits.

On a CPU, JAX makes each draw a loop of small operations. A program has dozens, and they are slow to lower and compile.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry_prng_impl as _threefry

from jaxrl.compiler import pipeline
from jaxrl.compiler.call import Kernel
from jaxrl.compiler.fusion.steps import Step

_KEY, _NUMBER = jax.ShapeDtypeStruct((2,), np.uint32), jax.ShapeDtypeStruct((), np.uint32)


def is_draw(step: Step) -> bool:
    """Returns whether `drawn` can run this step."""
    if (
        step.name not in ("random_fold_in", "random_split", "random_bits")
        or step.equation.params.get("num_streams", 1) > 1
    ):
        return False
    with step.equation.ctx.manager:
        is_usual = jax.threefry_partitionable.value and str(step.inputs[0].aval.dtype) == "key<fry>"
    return is_usual and step.equation.params.get("bit_width", 32) == 32 and 0 < step.outputs[0].aval.size < 2**31


def drawn(step: Step, operands: Sequence[Any]) -> jax.Array:
    """Folds a number into each key. A split does so with each position, and a draw joins the two words of that."""
    words, shape = jax.random.key_data(operands[0]), step.outputs[0].aval.shape
    if step.name == "random_fold_in":
        numbers = jnp.asarray(operands[1], np.uint32)
    else:
        each = step.equation.params["shape"]
        words = jax.lax.expand_dims(words, range(words.ndim - 1, len(shape)))
        numbers = jax.lax.iota(np.uint32, math.prod(each)).reshape(each)
    given = jnp.broadcast_to(words, (*shape, 2)).reshape(-1, 2), jnp.broadcast_to(numbers, shape).ravel()
    words = jax.vmap(_fold_in())(*given).reshape(*shape, 2)
    if step.name == "random_bits":
        return words[..., 0] ^ words[..., 1]
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@functools.cache
def _fold_in() -> Kernel:
    with jax.core.eval_context():
        return pipeline.cached_kernel(b"fold_in", _threefry.fold_in, [_KEY, _NUMBER], _KEY)
