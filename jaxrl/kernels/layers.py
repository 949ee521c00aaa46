"""Expresses a program of layers as JAX primitives, which a CPU runs as generated kernels.

XLA runs a small network as dozens of operations, and hands each product to its threads, which takes longer than the
product. Here the values are one call and the gradients another. `VALUES` has `_CHANGES` as its derivative, and that has
`_GRADIENTS` as its transpose.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching

from jaxrl.compiler import Target
from jaxrl.kernels import loops, plain
from jaxrl.kernels.backward import Wanted, backward
from jaxrl.kernels.forward import forward
from jaxrl.kernels.primitives import Arrays, batched, primitive
from jaxrl.kernels.program import Layer, Program, Shape

MOST_ROWS, _MOST_NUMBERS = 128, 2**18
"""The most rows in a block, and the most numbers in one of its values unless it has a single row."""


def apply(kind: str, x: jax.Array, weights: Arrays, shape: Shape, option: Any = None) -> jax.Array:
    """Applies one of the layers that have weights. `shape` is that of a row of the result."""
    operands = (x.shape[1:], *(one.shape for one in weights))
    program = Program(operands, (Layer(kind, (0, 1, 2), shape, option),), (3,))
    return VALUES.bind(x, *weights, program=program, axes=0)[0]


def _rows(program: Program, operands: Sequence[Any]) -> int:
    return next(one.shape[0] for value, one in enumerate(operands) if value not in program.weights)


def _output_shapes(*operands: Any, program: Program, **_: Any) -> list[Shape]:
    return [(_rows(program, operands), *program.shape(value)) for value in program.outputs]


def _values_jvp(primals: Any, tangents: Any, program: Program, axes: int) -> tuple[Arrays, Arrays]:
    moving = tuple(value for value, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero))
    kept = program.kept_for_gradients(moving)
    outputs = tuple(dict.fromkeys((*program.outputs, *kept)))
    found = dict(zip(outputs, VALUES.bind(*primals, program=program._replace(outputs=outputs), axes=axes), strict=True))
    operands = (*primals, *(found[value] for value in kept), *(tangents[value] for value in moving))
    changes = _CHANGES.bind(*operands, program=program, kept=kept, moving=moving, axes=axes)
    return [found[value] for value in program.outputs], changes


def _values_batched(operands: Any, dims: Any, program: Program, axes: int) -> Any:
    """Under `vmap`, instances that share all the weights are just more rows."""
    weights = program.weights
    # A LayerNorm may have no weights of its own, and should still have the shape of the layers that it is to join.
    only_normalizes = all(layer.kind == "layer_norm" for layer in program.layers)
    if axes or only_normalizes or any(dims[value] is not None for value in weights):
        return batched(VALUES, operands, dims, program=program, axes=axes)
    stacked = jax.vmap(lambda *same: same, tuple(dims))(*operands)
    rows = [operands[value] if value in weights else jax.lax.collapse(one, 0, 2) for value, one in enumerate(stacked)]
    results = VALUES.bind(*rows, program=program, axes=0)
    return [one.reshape(len(stacked[0]), -1, *one.shape[1:]) for one in results], [0] * len(results)


def _as_function_of(values: Sequence[int], program: Program, operands: Arrays) -> Callable[..., Arrays]:
    def run(*chosen: jax.Array) -> Arrays:
        replaced = dict(zip(values, chosen, strict=True))
        return plain.run(program, [replaced.get(value, operands[value]) for value in range(len(program.operands))])

    return run


def _plain_changes(*operands: jax.Array, program: Program, kept: Any, moving: tuple[int, ...]) -> Arrays:
    """Returns the outputs' tangents. The operands are the program's, the `kept` values and the tangents of `moving`."""
    function = _as_function_of(moving, program, operands)
    return jax.jvp(function, [operands[value] for value in moving], list(operands[-len(moving) :]))[1]


def _transpose_changes(cotangents: Any, *operands: Any, program: Program, kept: Any, moving: Any, axes: int) -> Any:
    known, tangents = operands[: -len(moving)], operands[-len(moving) :]
    given = {value: one for value, one in zip(program.outputs, cotangents, strict=True) if not isinstance(one, ad.Zero)}
    asked = tuple(value for value, one in zip(moving, tangents, strict=True) if ad.is_undefined_primal(one))
    if not (given and asked):
        return [None] * len(operands)
    found = _GRADIENTS.bind(
        *known, *given.values(), program=program, wanted=Wanted(kept, tuple(given), asked), axes=axes
    )
    return [*[None] * len(known), *map(dict(zip(asked, found, strict=True)).get, moving)]


def _plain_gradients(*operands: jax.Array, program: Program, wanted: Wanted) -> Arrays:
    function = _as_function_of(wanted.operands, program._replace(outputs=wanted.given), operands)
    _, pull_back = jax.vjp(function, *(operands[value] for value in wanted.operands))
    return list(pull_back(list(operands[-len(wanted.given) :])))


def _kernel_values(*operands: jax.Array, program: Program) -> Arrays:
    blocks, rows, arguments = _in_blocks(program, operands)
    return [_joined(one, _rows(program, operands)) for one in forward(program, blocks, rows, Target.host())(*arguments)]


def _kernel_gradients(*operands: jax.Array, program: Program, wanted: Wanted) -> Arrays:
    blocks, rows, arguments = _in_blocks(program, operands)
    found = backward(program, wanted, blocks, rows, Target.host())(*arguments)

    def whole(value: int, each: Any) -> jax.Array:
        return _summed(each) if value in program.weights else _joined(each, _rows(program, operands))

    return list(map(whole, wanted.operands, found))


def _in_blocks(program: Program, operands: Arrays) -> tuple[int, int, Arrays]:
    """Cuts the rows into blocks. Rows of zeros fill the last block, and add nothing to a gradient."""
    weights, count = program.weights, _rows(program, operands)
    widest = max(program.size(value) for value, _ in program.numbered)
    fitting = 2 ** max((_MOST_NUMBERS // widest).bit_length() - 1, 0)  # A power of two divides most batches.
    blocks, rows = loops.split(count, min(MOST_ROWS, fitting))

    def cut(array: jax.Array) -> jax.Array:
        padding = [(0, blocks * rows - count), *[(0, 0)] * (array.ndim - 1)]
        return jnp.pad(array, padding).reshape(blocks, rows, *array.shape[1:])

    return blocks, rows, [one if value in weights else cut(one) for value, one in enumerate(operands)]


def _summed(blocks: jax.Array) -> jax.Array:
    """XLA does a few additions in passing. Its own sum reads across the blocks, and takes up to 60 times as long."""
    if len(blocks) <= 16:
        return functools.reduce(jnp.add, blocks)
    return jax.lax.fori_loop(1, len(blocks), lambda index, total: total + blocks[index], blocks[0])


def _joined(blocks: jax.Array, rows: int) -> jax.Array:
    return jax.lax.collapse(blocks, 0, 2)[:rows]


VALUES = primitive("layers", _output_shapes, lambda *operands, program: plain.run(program, operands), _kernel_values)
_CHANGES = primitive("layers_changes", _output_shapes, _plain_changes)
_GRADIENTS = primitive(
    "layers_gradients",
    lambda *operands, program, wanted: [operands[value].shape for value in wanted.operands],
    _plain_gradients,
    _kernel_gradients,
)
ad.primitive_jvps[VALUES], batching.primitive_batchers[VALUES] = _values_jvp, _values_batched
ad.primitive_transposes[_CHANGES] = _transpose_changes
