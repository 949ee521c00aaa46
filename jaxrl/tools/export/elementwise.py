"""Converts to ONNX the JAX primitives that work on each element by itself."""

import functools
from typing import Any

import jax
import numpy as np

from jaxrl.compiler.graph import Unsupported
from jaxrl.compiler.jaxprs import Equation
from jaxrl.tools.export.graph import Conversion, OnnxGraph, Value

_ALIKE = "abs acos add asin atan ceil cos div erf exp floor log max min mul neg sign sin sqrt sub tan tanh"
"""These primitives have an ONNX operator of the same name."""
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_ONE = np.array(1, np.float32)


def operand_type(equation: Equation) -> Any:
    first: Any = equation.inputs[0]
    return getattr(first, "aval", first).dtype


def where(graph: OnnxGraph, condition: Value, yes: Value, no: Value, dtype: Any) -> Value:
    """Picks from `yes` or `no`. Booleans pass through int32, because onnxruntime's Where does not take them."""
    if dtype == np.bool_:
        return graph.cast(where(graph, condition, graph.cast(yes, np.int32), graph.cast(no, np.int32), np.int32), bool)
    return graph.op("Where", condition, yes, no)


def _plain(kind: str, **attributes: Any) -> Conversion:
    """Returns the conversion to the operator `kind`. Booleans pass through int32, as ONNX has no arithmetic on them."""

    def conversion(graph: OnnxGraph, equation: Equation, *operands: Value) -> Value:
        if operand_type(equation) != np.bool_:
            return graph.op(kind, *operands, **attributes)
        return graph.cast(graph.op(kind, *(graph.cast(x, np.int32) for x in operands), **attributes), bool)

    return conversion


def _logical(graph: OnnxGraph, equation: Equation, *operands: Value) -> Value:
    if operand_type(equation) != np.bool_:
        raise Unsupported(f"the primitive `{equation.primitive}` on the bits of integers")
    return graph.op(equation.primitive.title(), *operands)


def _select(graph: OnnxGraph, equation: Equation, which: Value, chosen: Value, *others: Value) -> Value:
    for number, other in enumerate(others, 1):
        here = which if operand_type(equation) == np.bool_ else graph.op("Equal", which, np.array(number, np.int32))
        chosen = where(graph, here, other, chosen, equation.types[0].dtype)
    return chosen


def _integer_pow(graph: OnnxGraph, equation: Equation, x: Value) -> Value:
    if not (power := equation.params["y"]):
        return graph.op("Pow", x, np.array(0, np.int32))
    product = functools.reduce(functools.partial(graph.op, "Mul"), [x] * abs(power))
    return product if power > 0 else graph.op("Reciprocal", product)


def _round(graph: OnnxGraph, equation: Equation, x: Value) -> Value:
    if equation.params["rounding_method"] != jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        raise Unsupported("the primitive `round` with halves away from zero")
    return graph.op("Round", x)


def _convert(graph: OnnxGraph, equation: Equation, x: Value) -> Value:
    dtype = equation.types[0].dtype
    return x if dtype == operand_type(equation) else graph.cast(x, dtype)


CONVERSIONS: dict[str, Conversion] = {
    **{name: _plain(name.title()) for name in _ALIKE.split()},
    **{name: _plain(kind) for name, kind in _COMPARISONS.items()},
    **dict.fromkeys(["and", "not", "or", "xor"], _logical),
    "clamp": lambda g, _, low, x, high: g.op("Min", g.op("Max", x, low), high),
    "convert_element_type": _convert,
    "erfc": lambda g, _, x: g.op("Sub", _ONE, g.op("Erf", x)),
    "expm1": lambda g, _, x: g.op("Sub", g.op("Exp", x), _ONE),
    "integer_pow": _integer_pow,
    "is_finite": lambda g, _, x: g.op("Less", g.op("Abs", x), np.array(np.inf, np.float32)),
    "log1p": lambda g, _, x: g.op("Log", g.op("Add", x, _ONE)),
    "logistic": _plain("Sigmoid"),
    "ne": lambda g, _, x, y: g.op("Not", g.op("Equal", x, y)),
    "pow": _plain("Pow"),
    "rem": _plain("Mod", fmod=1),
    "round": _round,
    "rsqrt": lambda g, _, x: g.op("Reciprocal", g.op("Sqrt", x)),
    "select_n": _select,
    "square": lambda g, _, x: g.op("Mul", x, x),
}
