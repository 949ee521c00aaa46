"""Products, Cholesky factors and triangular solves, written out in full so that zero entries drop out."""

from typing import Any

import numpy as np

from jaxrl.compiler.arrays import Array, apply, each, grouped, other_axes
from jaxrl.compiler.graph import BOOL, FLOAT, Graph
from jaxrl.compiler.jaxprs import Equation
from jaxrl.compiler.primitives.elementwise import convert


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


def _minus_product(graph: Graph, x: Array, a: Array, b: Array) -> Array:
    return apply(graph, "sub", x, apply(graph, "mul", a, b))


def _cholesky(graph: Graph, _: Equation, a: Array) -> Array:
    """Returns the lower Cholesky factor. It reads only the lower triangle of `a`."""
    lower = np.full(a.shape, graph.const(0, FLOAT))
    for j in range(a.shape[-1]):
        column = a[..., j:, j]
        for k in range(j):
            column = _minus_product(graph, column, lower[..., j:, k], lower[..., j : j + 1, k])
        pivot = apply(graph, "sqrt", column[..., :1])
        lower[..., j:, j] = np.concatenate([pivot, apply(graph, "div", column[..., 1:], pivot)], axis=-1)
    return lower


def _triangular_solve(graph: Graph, equation: Equation, a: Array, b: Array) -> Array:
    params = equation.params
    lower, left = params["lower"], params["left_side"]
    if params["transpose_a"] == left:  # x A = b is Aᵀ xᵀ = bᵀ.
        a, lower = a.mT, not lower
    x = (b if left else b.mT).copy()
    order = list(range(a.shape[-1]))[:: 1 if lower else -1]
    for solved, i in enumerate(order):
        for k in order[:solved]:
            x[..., i, :] = _minus_product(graph, x[..., i, :], a[..., i, k : k + 1], x[..., k, :])
        if not params["unit_diagonal"]:
            x[..., i, :] = apply(graph, "div", x[..., i, :], a[..., i, i : i + 1])
    return x if left else x.mT


RULES: dict[str, Any] = {"cholesky": _cholesky, "dot_general": _dot_general, "triangular_solve": _triangular_solve}
