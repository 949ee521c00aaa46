"""Primitives that combine the elements along axes. A product is written out in full, so that its zeros drop out."""

import functools
import itertools
from typing import Any

import numpy as np

from jaxrl.compiler.arrays import Array, apply, each, grouped, other_axes
from jaxrl.compiler.graph import BOOL, Graph
from jaxrl.compiler.jaxprs import Equation
from jaxrl.compiler.primitives.elementwise import convert

_OF_NOTHING = {"add": 0, "mul": 1, "and": True, "or": False}


def _reduce(op: str, graph: Graph, equation: Equation, x: Array) -> Array:
    axes = equation.params["axes"]
    rows = grouped(x, axes, other_axes(x.ndim, axes))
    if len(rows) == 0:
        return np.full(rows.shape[1], graph.const(_OF_NOTHING[op], str(equation.types[0].dtype)))
    return functools.reduce(functools.partial(apply, graph, op), rows)


def _cumulative(op: str, graph: Graph, equation: Equation, x: Array) -> Array:
    axis, direction = equation.params["axis"], -1 if equation.params["reverse"] else 1
    rows = itertools.accumulate(np.moveaxis(x, axis, 0)[::direction], functools.partial(apply, graph, op))
    return np.moveaxis(np.array(list(rows))[::direction], 0, axis) if x.size else x


def _position(largest: bool, graph: Graph, equation: Equation, x: Array) -> Array:
    """Returns the index of the first largest or smallest element. As in JAX, NaN beats every number."""
    best, *rows = np.moveaxis(x, equation.params["axes"][0], 0)
    kind = str(equation.types[0].dtype)
    position = np.full(best.shape, graph.const(0, kind))
    for number, row in enumerate(rows, 1):
        first_nan = apply(graph, "and", apply(graph, "ne", row, row), apply(graph, "eq", best, best))
        better = apply(graph, "or", apply(graph, "lt", *((best, row) if largest else (row, best))), first_nan)
        best = apply(graph, "select", better, row, best)
        position = apply(graph, "select", better, graph.const(number, kind), position)
    return position


def _dot_general(graph: Graph, equation: Equation, a: Array, b: Array) -> Array:
    (a_summed, b_summed), (a_batch, b_batch) = equation.params["dimension_numbers"]
    kind = str(equation.types[0].dtype)
    plus, times = ("or", "and") if kind == BOOL else ("add", "mul")
    a, b = (each(lambda value: convert(graph, value, kind), x) for x in (a, b))
    a = grouped(a, a_summed, a_batch, other_axes(a.ndim, a_summed, a_batch), [])
    b = grouped(b, b_summed, b_batch, [], other_axes(b.ndim, b_summed, b_batch))
    total = np.full(np.broadcast_shapes(a.shape[1:], b.shape[1:]), graph.const(0, kind))
    for left, right in zip(a, b, strict=True):
        total = apply(graph, plus, total, apply(graph, times, left, right))
    return total


_COMBINERS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}

RULES: dict[str, Any] = {
    **{f"reduce_{name}": functools.partial(_reduce, op) for name, op in _COMBINERS.items()},
    **{f"reduce_{op}": functools.partial(_reduce, op) for op in ("and", "or")},
    **{f"cum{name}": functools.partial(_cumulative, op) for name, op in _COMBINERS.items()},
    "argmax": functools.partial(_position, True),
    "argmin": functools.partial(_position, False),
    "dot_general": _dot_general,
}
