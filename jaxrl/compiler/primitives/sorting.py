"""Sorts along an axis: at once if the keys are constants, and otherwise by comparing and swapping neighbours."""

from typing import Any

import numpy as np

from jaxrl.compiler.arrays import Array, apply, flat
from jaxrl.compiler.graph import BOOL, Graph, Unsupported
from jaxrl.compiler.jaxprs import Equation

_LONGEST = 64
"""The code for a sort grows with the square of its length."""


def _sort(graph: Graph, equation: Equation, *operands: Array) -> list[Array]:
    count, axis = equation.params["num_keys"], equation.params["dimension"]
    if all(value in graph.constants for value in flat(operands[:count])):
        keys = [np.reshape([graph.constants[value] for value in key.flat], key.shape) for key in operands[:count]]
        return [np.take_along_axis(operand, np.lexsort(keys[::-1], axis), axis) for operand in operands]
    rows = np.moveaxis(np.stack(operands), axis + 1, 0)
    if len(rows) > _LONGEST:
        raise Unsupported(f"the primitive `sort` on over {_LONGEST} keys that are not constants")
    for sweep in range(len(rows)):  # An odd-even transposition sort, which is stable.
        for first in range(sweep % 2, len(rows) - 1, 2):
            pair = rows[first : first + 2]
            pair[:] = apply(graph, "select", _precedes(graph, pair[1, :count], pair[0, :count]), pair[::-1], pair)
    return list(np.moveaxis(rows, 0, axis + 1))


def _precedes(graph: Graph, keys: Array, others: Array) -> Array:
    """Compares two rows by their first keys that differ. As in JAX, NaN comes after every number."""

    def less(a: Array, b: Array) -> Array:
        only_b_is_nan = apply(graph, "and", apply(graph, "ne", b, b), apply(graph, "eq", a, a))
        return apply(graph, "or", apply(graph, "lt", a, b), only_b_is_nan)

    result = np.array(graph.const(False, BOOL))
    for a, b in zip(keys[::-1], others[::-1], strict=True):
        result = apply(graph, "or", less(a, b), apply(graph, "and", apply(graph, "not", less(b, a)), result))
    return result


RULES: dict[str, Any] = {"sort": _sort}
