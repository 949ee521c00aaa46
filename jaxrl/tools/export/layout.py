"""Converts to ONNX the JAX primitives that rearrange or pick elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from jaxrl.compiler.arrays import other_axes
from jaxrl.compiler.graph import Unsupported
from jaxrl.compiler.jaxprs import Equation
from jaxrl.tools.export.elementwise import where
from jaxrl.tools.export.graph import Conversion, OnnxGraph, Value, ints


def pad(graph: OnnxGraph, x: Value, filler: Value, widths: Sequence[Sequence[int]]) -> Value:
    """Pads `x` with `filler`. `widths` has a width for each end of each axis, and a negative one crops."""
    ends = ints(itertools.chain(*zip(*widths, strict=True)))
    return graph.op("Pad", x, ends, filler) if ends.any() else x


def _pad(graph: OnnxGraph, equation: Equation, x: Value, filler: Value) -> Value:
    if any(between for *_, between in equation.params["padding_config"]):
        raise Unsupported("the primitive `pad` between elements")
    return pad(graph, x, filler, [ends for *ends, _ in equation.params["padding_config"]])


def _spread(graph: OnnxGraph, x: Value, axes: Sequence[int], shape: Sequence[Any]) -> Value:
    """Broadcasts `x` to `shape`, with its own axes going to `axes`."""
    own = [dict(zip(axes, x.shape, strict=True)).get(axis, 1) for axis in range(len(shape))]
    x = graph.reshape(graph.transpose(x, np.argsort(axes)), own)
    if own == list(shape):
        return x
    sizes = [1 if have == want else want for have, want in zip(own, shape, strict=True)]
    if all(isinstance(size, int) for size in sizes):
        return graph.op("Expand", x, ints(sizes))
    parts = [ints([size]) if isinstance(size, int) else graph.batch_size for size in sizes]
    return graph.op("Expand", x, graph.op("Concat", *parts, axis=0))


def _iota(graph: OnnxGraph, equation: Equation) -> Value:
    (type_,), axis = equation.types, equation.params["dimension"]
    return _spread(graph, np.arange(type_.shape[axis], dtype=type_.dtype), [axis], type_.shape)


def _reshape(graph: OnnxGraph, equation: Equation, x: Value) -> Value:
    order = equation.params["dimensions"]
    return graph.reshape(graph.transpose(x, order) if order else x, equation.types[0].shape)


def _slice(graph: OnnxGraph, equation: Equation, x: Value) -> Value:
    params = equation.params
    cuts = zip(params["start_indices"], params["limit_indices"], params["strides"] or [1] * len(x.shape), strict=True)
    return graph.slice(x, {axis: cut for axis, cut in enumerate(cuts) if cut != (0, x.shape[axis], 1)})


def _dynamic_slice(graph: OnnxGraph, equation: Equation, x: Value, *starts: Value) -> Value:
    for axis, (extent, size, start) in enumerate(zip(x.shape, equation.types[0].shape, starts, strict=True)):
        if size != extent:
            start = graph.op("Clip", start, np.array(0, np.int32), np.array(extent - size, np.int32))
            x = graph.op("Gather", x, graph.op("Add", start, np.arange(size, dtype=np.int32)), axis=axis)
    return x


def _split(graph: OnnxGraph, equation: Equation, x: Value) -> list[Value]:
    ends = itertools.pairwise([0, *itertools.accumulate(equation.params["sizes"])])
    return [graph.slice(x, {equation.params["axis"]: (*pair, 1)}) for pair in ends]


def _stack(graph: OnnxGraph, equation: Equation, *parts: Value) -> Value:
    axis, shape = equation.params["axis"], parts[0].shape
    return graph.op("Concat", *(graph.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in parts), axis=axis)


def _unstack(graph: OnnxGraph, equation: Equation, x: Value) -> list[Value]:
    axis = equation.params["axis"]
    return [graph.op("Gather", x, np.array(index, np.int64), axis=axis) for index in range(x.shape[axis])]


def _gather(graph: OnnxGraph, equation: Equation, x: Value, indices: Value) -> Value:
    """Converts a gather. GatherND picks single elements of the leading axes, so each start becomes a whole window."""
    params, (type_,) = equation.params, equation.types
    numbers, sizes, rank = params["dimension_numbers"], params["slice_sizes"], len(indices.shape) - 1
    paired, picked = numbers.operand_batching_dims, list(numbers.start_index_map)
    rest, leading = other_axes(len(sizes), paired, picked), numbers.start_indices_batching_dims
    order, window = [*leading, *other_axes(rank, leading)], [sizes[axis] for axis in picked]

    starts = graph.transpose(indices, [*order, rank])
    starts = graph.cast(graph.reshape(starts, (*starts.shape[:-1], *[1] * len(picked), len(picked))), np.int64)
    last = ints(x.shape[axis] - sizes[axis] for axis in picked)
    inside = graph.op("Min", graph.op("Max", starts, ints([0])), last)
    places = graph.op("Add", inside, np.moveaxis(np.indices(window, np.int64), 0, -1))
    x = graph.slice(x, {axis: (0, sizes[axis], 1) for axis in rest if sizes[axis] != x.shape[axis]})
    x = graph.transpose(x, [*paired, *picked, *rest])
    found: Value = graph.op("GatherND", x, places, batch_dims=len(paired))
    if params["mode"] == GatherScatterMode.FILL_OR_DROP:
        moved = graph.cast(graph.op("Sub", starts, inside), np.float32)
        moved = graph.op("ReduceL1", moved, axes=[-1], keepdims=0)
        moved = graph.op("Unsqueeze", moved, ints(range(-len(rest), 0))) if rest else moved
        filler = np.array(params["fill_value"], type_.dtype)
        found = where(graph, graph.cast(moved, bool), filler, found, type_.dtype)

    # Its axes are now the indices' in `order`, and then the window's.
    found_order = np.argsort([*order, *(rank + axis for axis in (*picked, *rest))])
    axes = [*other_axes(type_.ndim, numbers.offset_dims), *numbers.offset_dims]
    found = graph.reshape(graph.transpose(found, found_order), [type_.shape[axis] for axis in axes])
    return graph.transpose(found, np.argsort(axes))


CONVERSIONS: dict[str, Conversion] = {
    **dict.fromkeys(["copy", "name", "optimization_barrier", "stop_gradient"], lambda _, __, *same: list(same)),
    "broadcast_in_dim": lambda g, e, x: _spread(g, x, e.params["broadcast_dimensions"], e.types[0].shape),
    "concatenate": lambda g, e, *parts: g.op("Concat", *parts, axis=e.params["dimension"]),
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": lambda g, e, x: g.slice(x, {axis: (-1, -x.shape[axis] - 1, -1) for axis in e.params["dimensions"]}),
    "slice": _slice,
    "split": _split,
    "squeeze": lambda g, e, x: g.reshape(x, e.types[0].shape),
    "stack": _stack,
    "tile": lambda g, e, x: g.op("Tile", x, ints(e.params["reps"])),
    "transpose": lambda g, e, x: g.transpose(x, e.params["permutation"]),
    "unstack": _unstack,
}
