"""Converts to ONNX the JAX primitives that combine elements: products, convolutions, pooling and reductions."""

import functools
import math

import numpy as np

from jaxrl.compiler.arrays import other_axes
from jaxrl.compiler.graph import Unsupported
from jaxrl.compiler.jaxprs import Equation
from jaxrl.tools.export.elementwise import operand_type
from jaxrl.tools.export.graph import Conversion, OnnxGraph, Value, ints
from jaxrl.tools.export.layout import pad


def _grouped(graph: OnnxGraph, x: Value, *groups: list[int]) -> Value:
    """Returns `x` transposed and reshaped so that each list of its axes becomes one axis."""
    shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return graph.reshape(graph.transpose(x, [axis for group in groups for axis in group]), shape)


def _dot(graph: OnnxGraph, equation: Equation, x: Value, y: Value) -> Value:
    (x_summed, y_summed), (x_paired, y_paired) = equation.params["dimension_numbers"]
    x_kept, y_kept = other_axes(len(x.shape), x_summed, x_paired), other_axes(len(y.shape), y_summed, y_paired)
    x = _grouped(graph, x, *([axis] for axis in x_paired), x_kept, x_summed)
    y = _grouped(graph, y, *([axis] for axis in y_paired), y_summed, y_kept)
    return graph.reshape(graph.op("MatMul", x, y), equation.types[0].shape)


def _convolve(graph: OnnxGraph, equation: Equation, x: Value, kernel: Value) -> Value:
    params = equation.params
    if max(params["lhs_dilation"]) > 1 or params["batch_group_count"] != 1 or np.min(params["padding"]) < 0:
        raise Unsupported("the primitive `conv_general_dilated` for a transposed or cropped convolution")
    if not isinstance(params["feature_group_count"], int):
        raise Unsupported("the primitive `conv_general_dilated` with a kernel that depends on the observation")
    x_order, kernel_order, order = params["dimension_numbers"]
    convolved = graph.op(
        "Conv",
        graph.transpose(x, x_order),
        graph.transpose(kernel, kernel_order),
        strides=params["window_strides"],
        pads=np.transpose(params["padding"]).ravel().tolist(),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.transpose(convolved, np.argsort(order))


def _pool(kind: str, filler: float, graph: OnnxGraph, equation: Equation, x: Value) -> Value:
    """Pools one axis at a time by combining slices, because ONNX's own pooling does not take every axis or padding."""
    params, (type_,) = equation.params, equation.types
    if max(params["base_dilation"]) > 1 or type_.dtype != np.float32:
        raise Unsupported(f"the primitive `{equation.primitive}` on an array that is dilated, or not of floats")
    x = pad(graph, x, np.array(filler, np.float32), params["padding"])
    windows = zip(params["window_dimensions"], params["window_strides"], params["window_dilation"], strict=True)
    for axis, (size, stride, gap) in enumerate(windows):
        if (size, stride) != (1, 1):
            reach = (type_.shape[axis] - 1) * stride + 1
            parts = [graph.slice(x, {axis: (start, start + reach, stride)}) for start in range(0, size * gap, gap)]
            x = graph.op(kind, *parts)
    return x


def _reduce(kind: str, graph: OnnxGraph, equation: Equation, x: Value) -> Value:
    if not (axes := equation.params["axes"]):  # Given no axes, ONNX would reduce all of them.
        return x
    if kind == "ReduceSum":
        return graph.op(kind, x, ints(axes), keepdims=0)
    if operand_type(equation) == np.bool_:
        return graph.cast(graph.op(kind, graph.cast(x, np.int32), axes=axes, keepdims=0), bool)
    if equation.primitive in ("reduce_and", "reduce_or"):
        raise Unsupported(f"the primitive `{equation.primitive}` on the bits of integers")
    return graph.op(kind, x, axes=axes, keepdims=0)


def _index_of(kind: str, graph: OnnxGraph, equation: Equation, x: Value) -> Value:
    x = graph.cast(x, np.int32) if operand_type(equation) == np.bool_ else x
    return graph.cast(graph.op(kind, x, axis=equation.params["axes"][0], keepdims=0), np.int32)


_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}

CONVERSIONS: dict[str, Conversion] = {
    **{f"reduce_{name}": functools.partial(_reduce, f"Reduce{kind}") for name, kind in _REDUCTIONS.items()},
    "argmax": functools.partial(_index_of, "ArgMax"),
    "argmin": functools.partial(_index_of, "ArgMin"),
    "conv_general_dilated": _convolve,
    "cumsum": lambda g, e, x: g.op("CumSum", x, np.array(e.params["axis"]), reverse=int(e.params["reverse"])),
    "dot_general": _dot,
    "reduce_window_max": functools.partial(_pool, "Max", -np.inf),
    "reduce_window_min": functools.partial(_pool, "Min", np.inf),
    "reduce_window_sum": functools.partial(_pool, "Sum", 0),
}
