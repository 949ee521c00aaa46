"""Turns a traced function into nodes, one equation at a time."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.compiler.graph import Unsupported
from jaxrl.compiler.jaxprs import Atom, Function
from jaxrl.tools.export import elementwise, layers, layout
from jaxrl.tools.export.graph import Conversion, OnnxGraph, Tensor, Value

_TYPES = ("float32", "int32", "bool")


def convert(graph: OnnxGraph, function: Function, arguments: Sequence[Value]) -> list[Value]:
    values = dict(zip(function.inputs, arguments, strict=True))

    def read(atom: Atom) -> Value:
        return atom if isinstance(atom, np.ndarray) else values[atom]

    for equation in function.equations:
        if equation.primitive not in _CONVERSIONS:
            raise Unsupported(f"the primitive `{equation.primitive}`")
        if others := [one.dtype for one in equation.types if str(one.dtype) not in _TYPES]:
            raise Unsupported(f"the primitive `{equation.primitive}` with a result of type {others[0]}")
        results = _CONVERSIONS[equation.primitive](graph, equation, *map(read, equation.inputs))
        listed = results if isinstance(results, list) else [results]
        values.update(zip(equation.outputs, map(_shaped, listed, equation.types), strict=True))
    return list(map(read, function.outputs))


def _shaped(x: Value, type_: Any) -> Value:
    return dataclasses.replace(x, shape=type_.shape) if isinstance(x, Tensor) else x


_CONVERSIONS: dict[str, Conversion] = {
    "call": lambda graph, equation, *arguments: convert(graph, equation.params["body"], arguments),
    **elementwise.CONVERSIONS,
    **layout.CONVERSIONS,
    **layers.CONVERSIONS,
}
