"""A network's weights as one vector, so that an optimiser's step is a few operations however many layers there are."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.compiler import Target
from jaxrl.kernels.primitives import Arrays, primitive, serves
from jaxrl.kernels.split import split

_Shapes = tuple[tuple[int, ...], ...]


def flatten(params: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The vector, and the way back. Weights that the kernel does not serve stay as they are."""
    leaves, structure = jax.tree.flatten(params)
    if not serves(leaves):
        return params, lambda same: same
    shapes = tuple(leaf.shape for leaf in leaves)
    return jnp.concatenate([leaf.ravel() for leaf in leaves]), lambda flat: jax.tree.unflatten(
        structure, _parts(shapes, flat)
    )


def _plain_parts(flat: jax.Array, *, shapes: _Shapes) -> Arrays:
    parts = jnp.split(flat, list(itertools.accumulate(map(math.prod, shapes[:-1]))))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


_split = primitive("split", _plain_parts, lambda flat, shapes: split(shapes, Target.host())(flat))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _parts(shapes: _Shapes, flat: jax.Array) -> Arrays:
    return _split.bind(flat, shapes=shapes, axes=0)


_parts.defjvp(lambda shapes, primals, tangents: (_parts(shapes, *primals), _plain_parts(*tangents, shapes=shapes)))
