"""Multiplies many short chains of small matrices in one call, with the threads sharing the chains.

XLA makes an operation of each product, and runs them one after another.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.compiler import Kernel, Target
from jaxrl.kernels import product
from jaxrl.kernels.block import Block
from jaxrl.kernels.primitives import Arrays, primitive, serves
from jaxrl.kernels.program import Shape
from jaxrl.kernels.transpose import transpose

_LONGEST_SIDE, _MOST_MULTIPLICATIONS = 1024, 2**25
"""XLA takes a larger chain, since it can share a single product among threads."""

_Flips = tuple[tuple[bool, ...], ...]


class Factor(NamedTuple):
    matrix: jax.Array
    transposed: bool = False


def multiply(chains: Sequence[Sequence[Factor]]) -> list[jax.Array]:
    """Returns the product of each chain, from left to right and in full float32 precision."""
    small = {index: chain for index, chain in enumerate(chains) if _is_small(chain)}
    flips = tuple(tuple(factor.transposed for factor in chain) for chain in small.values())
    matrices = [factor.matrix for chain in small.values() for factor in chain]
    found = dict(zip(small, _CHAINS.bind(*matrices, flips=flips, axes=0) if small else (), strict=True))
    return [found[index] if index in found else _product(chain) for index, chain in enumerate(chains)]


def _product(chain: Sequence[Factor]) -> jax.Array:
    factors = (matrix.T if transposed else matrix for matrix, transposed in chain)
    return functools.reduce(functools.partial(jnp.matmul, precision="highest"), factors)


def _is_small(chain: Sequence[Factor]) -> bool:
    if len(chain) < 2 or not serves([factor.matrix for factor in chain]):
        return False
    longest = max(side for factor in chain for side in factor.matrix.shape)
    return longest <= _LONGEST_SIDE and _multiplications(chain) <= _MOST_MULTIPLICATIONS


def _shape(factor: Factor) -> Shape:
    return factor.matrix.shape[:: -1 if factor.transposed else 1]


def _multiplications(chain: Sequence[Factor]) -> int:
    return _shape(chain[0])[0] * sum(factor.matrix.size for factor in chain[1:])


def _chains(matrices: Sequence[Any], flips: _Flips) -> list[list[Factor]]:
    remaining = iter(matrices)
    return [[Factor(next(remaining), flip) for flip in chain] for chain in flips]


@functools.cache
def _kernel(types: tuple[jax.ShapeDtypeStruct, ...], flips: _Flips, target: Target) -> Kernel:
    block, chains = Block(1, target), _chains(types, flips)
    for chain in chains:
        block.begin_task()
        left, *others = (block.argument(factor.matrix.shape, shared=True) for factor in chain)
        rows = _shape(chain[0])[0]
        for index, (factor, right) in enumerate(zip(chain[1:], others, strict=True), 1):
            inner, columns = _shape(factor)
            if factor.transposed:
                given, right = right, block.scratch(inner * columns, [left])
                block.call(transpose, (columns, inner), given, right)
            is_last, flips_left = index == len(others), index == 1 and chain[0].transposed
            result = block.result((rows, columns)) if is_last else block.scratch(rows * columns, [left, right])
            block.call(product.dense, (rows, inner, columns), left, right, "@zeros", result, transposed=flips_left)
            left = result
    return block.kernel(sum(map(_multiplications, chains)) // len(chains))


def _on_cpu(*matrices: jax.Array, flips: _Flips) -> Arrays:
    types = tuple(jax.ShapeDtypeStruct(matrix.shape, matrix.dtype) for matrix in matrices)
    return [result[0] for result in _kernel(types, flips, Target.host())(*matrices)]


_CHAINS = primitive(
    "chains",
    lambda *matrices, flips: [(_shape(chain[0])[0], _shape(chain[-1])[1]) for chain in _chains(matrices, flips)],
    lambda *matrices, flips: list(map(_product, _chains(matrices, flips))),
    _on_cpu,
)
