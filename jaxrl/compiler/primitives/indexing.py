"""Reading and writing windows of an array. A constant index costs nothing; a variable one selects among all places."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from jaxrl.compiler.arrays import Array, apply, grouped, other_axes
from jaxrl.compiler.graph import BOOL, INT, UINT, Graph
from jaxrl.compiler.jaxprs import Equation


def pick(graph: Graph, index: int, options: Sequence[Any]) -> Array:
    """Returns options[index], for an index that is in range."""
    result = np.asarray(options[0])
    for number, option in enumerate(options[1:], 1):
        result = apply(graph, "select", graph.apply("eq", index, graph.const(number, INT)), option, result)
    return result


def _places(
    graph: Graph, shape: Sequence[int], sizes: Sequence[int], starts: Sequence[int], clamp: bool
) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Yields each place where a window of `sizes` may lie, with the condition under which it lies there.

    Without `clamp`, a window that is out of bounds lies nowhere.
    """
    per_axis = []
    for extent, size, start in zip(shape, sizes, starts, strict=True):
        last = extent - size
        if graph.kind(start) == UINT:
            start = graph.apply("as_int", graph.apply("min", start, graph.const(last + 1, UINT)))
        if clamp:
            start = graph.apply("min", graph.apply("max", start, graph.const(0, INT)), graph.const(last, INT))
        offsets = [int(graph.constants[start])] if start in graph.constants else range(last + 1)
        per_axis.append(
            [(graph.apply("eq", start, graph.const(i, INT)), slice(i, i + size)) for i in offsets if 0 <= i <= last]
        )
    for place in itertools.product(*per_axis):
        here = functools.reduce(functools.partial(graph.apply, "and"), [c for c, _ in place], graph.const(True, BOOL))
        yield here, (*(window for _, window in place), ...)


def _read(graph: Graph, x: Array, sizes: Sequence[int], starts: Sequence[int], filler: int | None = None) -> Array:
    """Returns the window at `starts`. Out of bounds it is clamped, or else made of `filler`."""
    result = None if filler is None else np.full(sizes, filler)
    for here, window in _places(graph, x.shape, sizes, starts, clamp=filler is None):
        result = x[window] if result is None else apply(graph, "select", here, x[window], result)
    assert result is not None
    return result


def _write(graph: Graph, x: Array, update: Array, starts: Sequence[int], op: str | None, clamp: bool) -> None:
    for here, window in _places(graph, x.shape, update.shape, starts, clamp):
        new = update if op is None else apply(graph, op, x[window], update)
        x[window] = apply(graph, "select", here, new, x[window])


def _starts(graph: Graph, rank: int, indices: Array, axes: Sequence[int], numbers: Any, paired: Any) -> Iterator[Any]:
    """Yields where the window starts on every axis of the operand, for each index vector of a gather or scatter."""
    for position in np.ndindex(indices.shape[:-1]):
        starts = dict(zip(axes, indices[position].tolist(), strict=True))
        for axis, index_axis in zip(numbers.operand_batching_dims, paired, strict=True):
            starts[axis] = graph.const(position[index_axis], INT)
        yield [starts.get(axis, graph.const(0, INT)) for axis in range(rank)]


def _gather(graph: Graph, equation: Equation, x: Array, indices: Array) -> Array:
    params, (type_,) = equation.params, equation.types
    numbers = params["dimension_numbers"]
    fills = params["mode"] == GatherScatterMode.FILL_OR_DROP
    filler = graph.const(params["fill_value"], str(type_.dtype)) if fills else None
    all_starts = _starts(graph, x.ndim, indices, numbers.start_index_map, numbers, numbers.start_indices_batching_dims)
    windows = np.array([_read(graph, x, params["slice_sizes"], starts, filler) for starts in all_starts])
    order = other_axes(type_.ndim, numbers.offset_dims) + list(numbers.offset_dims)
    return windows.reshape([type_.shape[axis] for axis in order]).transpose(np.argsort(order))


def _scatter(op: str | None, graph: Graph, equation: Equation, x: Array, indices: Array, updates: Array) -> Array:
    numbers = equation.params["dimension_numbers"]
    window_axes = other_axes(x.ndim, numbers.inserted_window_dims, numbers.operand_batching_dims)
    sizes = {axis: updates.shape[own] for axis, own in zip(window_axes, numbers.update_window_dims, strict=True)}
    windows = grouped(updates, other_axes(updates.ndim, numbers.update_window_dims), numbers.update_window_dims)
    all_starts = _starts(
        graph, x.ndim, indices, numbers.scatter_dims_to_operand_dims, numbers, numbers.scatter_indices_batching_dims
    )
    x, clamp = x.copy(), equation.params["mode"] == GatherScatterMode.CLIP
    for window, starts in zip(windows, all_starts, strict=True):
        _write(graph, x, window.reshape([sizes.get(axis, 1) for axis in range(x.ndim)]), starts, op, clamp)
    return x


def _dynamic_update_slice(graph: Graph, _: Equation, x: Array, update: Array, *starts: Array) -> Array:
    x = x.copy()
    _write(graph, x, update, [start.item() for start in starts], None, clamp=True)
    return x


RULES: dict[str, Any] = {
    "dynamic_slice": lambda g, e, x, *starts: _read(g, x, e.params["slice_sizes"], [start.item() for start in starts]),
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": functools.partial(_scatter, None),
    **{f"scatter-{op}": functools.partial(_scatter, op) for op in ("add", "sub", "mul", "max", "min")},
}
