"""Primitives that only rearrange elements, and so emit no code."""

from typing import Any

import numpy as np

from jaxrl.compiler.arrays import Array, constant, flat
from jaxrl.compiler.graph import INT, Graph, Unsupported
from jaxrl.compiler.jaxprs import Equation


def _spread(x: np.ndarray, axes: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Broadcasts `x` to `shape`, with its own axes going to `axes`."""
    sizes = dict(zip(axes, x.shape, strict=True))
    return np.broadcast_to(x.transpose(np.argsort(axes)).reshape([sizes.get(i, 1) for i in range(len(shape))]), shape)


def _iota(graph: Graph, equation: Equation) -> Array:
    (type_,), axis = equation.types, equation.params["dimension"]
    return _spread(constant(graph, np.arange(type_.shape[axis], dtype=type_.dtype)), (axis,), type_.shape)


def _slice(_: Graph, equation: Equation, x: Array) -> Array:
    params = equation.params
    return x[tuple(map(slice, params["start_indices"], params["limit_indices"], params["strides"] or [1] * x.ndim))]


def _pad(_: Graph, equation: Equation, x: Array, filler: Array) -> Array:
    shape = equation.types[0].shape
    padded = np.full(shape, filler)
    places = [
        low + np.arange(size) * (gap + 1)
        for size, (low, _, gap) in zip(x.shape, equation.params["padding_config"], strict=True)
    ]
    inside = [(place >= 0) & (place < size) for place, size in zip(places, shape, strict=True)]  # Padding may be < 0.
    padded[np.ix_(*(place[keep] for place, keep in zip(places, inside, strict=True)))] = x[np.ix_(*inside)]
    return padded


def _sort(graph: Graph, equation: Equation, *operands: Array) -> list[Array]:
    keys, axis = operands[: equation.params["num_keys"]], equation.params["dimension"]
    if not all(value in graph.constants for value in flat(keys)):
        raise Unsupported("the primitive `sort` on keys that are not constants")
    order = np.lexsort([np.reshape([graph.constants[v] for v in key.flat], key.shape) for key in keys[::-1]], axis)
    return [np.take_along_axis(operand, order, axis) for operand in operands]


def _platform_index(graph: Graph, equation: Equation) -> int:
    platforms = equation.params["platforms"]
    return graph.const(next(i for i, names in enumerate(platforms) if names is None or "cpu" in names), INT)


def _unchanged(_: Graph, __: Equation, *args: Array) -> list[Array]:
    return list(args)


RULES: dict[str, Any] = {
    **dict.fromkeys(["copy", "optimization_barrier", "squeeze", "stop_gradient"], _unchanged),
    "broadcast_in_dim": lambda _, e, x: _spread(x, e.params["broadcast_dimensions"], e.types[0].shape),
    "concatenate": lambda _, e, *parts: np.concatenate(parts, e.params["dimension"]),
    "reshape": lambda _, e, x: x if e.params["dimensions"] is None else x.transpose(e.params["dimensions"]),
    "rev": lambda _, e, x: np.flip(x, e.params["dimensions"]),
    "split": lambda _, e, x: np.split(x, np.cumsum(e.params["sizes"])[:-1], e.params["axis"]),
    "stack": lambda _, e, *parts: np.stack(parts, e.params["axis"]),
    "tile": lambda _, e, x: np.tile(x, e.params["reps"]),
    "transpose": lambda _, e, x: x.transpose(e.params["permutation"]),
    "unstack": lambda _, e, x: list(np.moveaxis(x, e.params["axis"], 0)),
    "empty": lambda g, e: constant(g, np.zeros(e.types[0].shape, e.types[0].dtype)),
    "iota": _iota,
    "pad": _pad,
    "platform_index": _platform_index,
    "slice": _slice,
    "sort": _sort,
}
