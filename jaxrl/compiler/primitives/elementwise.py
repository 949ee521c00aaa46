"""Primitives that work on each element alone."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax

from jaxrl.compiler.arrays import Array, each
from jaxrl.compiler.graph import BITCASTS, BOOL, CONVERSIONS, FLOAT, Graph
from jaxrl.compiler.jaxprs import Equation

Scalar = Callable[..., int]


def convert(graph: Graph, x: int, kind: str) -> int:
    if graph.kind(x) == kind:
        return x
    if kind == BOOL:
        return graph.apply("ne", x, graph.const(0, graph.kind(x)))
    if graph.kind(x) == BOOL:
        return graph.apply("select", x, graph.const(1, kind), graph.const(0, kind))
    return graph.apply(CONVERSIONS[kind], x) if FLOAT in (kind, graph.kind(x)) else bitcast(graph, x, kind)


def bitcast(graph: Graph, x: int, kind: str) -> int:
    return x if graph.kind(x) == kind else graph.apply(BITCASTS[kind], x)


def _reciprocal(graph: Graph, x: int) -> int:
    return graph.apply("div", graph.const(1, FLOAT), x)


def _integer_pow(graph: Graph, equation: Equation, x: int) -> int:
    power, result = equation.params["y"], graph.const(1, graph.kind(x))
    for bit in f"{abs(power):b}":
        result = graph.apply("mul", result, result)
        if bit == "1":
            result = graph.apply("mul", result, x)
    return result if power >= 0 else _reciprocal(graph, result)


def _sign(graph: Graph, _: Equation, x: int) -> int:
    zero, plus = (graph.const(number, graph.kind(x)) for number in (0, 1))
    otherwise = graph.apply("select", graph.apply("lt", x, zero), graph.apply("neg", plus), x)
    return graph.apply("select", graph.apply("lt", zero, x), plus, otherwise)


def _round(graph: Graph, equation: Equation, x: int) -> int:
    to_even = graph.apply("rint", x)
    if equation.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return to_even
    half = graph.const(0.5, FLOAT)
    tie = graph.apply("eq", graph.apply("abs", graph.apply("sub", x, to_even)), half)
    away = graph.apply("add", x, graph.apply("mul", half, _sign(graph, equation, x)))
    return graph.apply("select", tie, away, to_even)


def _select_n(graph: Graph, _: Equation, which: int, *cases: int) -> int:
    if graph.kind(which) == BOOL:
        return graph.apply("select", which, cases[-1], cases[0])
    result = cases[0]
    for number, case in enumerate(cases[1:], 1):
        result = graph.apply("select", graph.apply("eq", which, graph.const(number, graph.kind(which))), case, result)
    return result


def _one_minus_square(graph: Graph, x: int) -> int:
    one = graph.const(1, FLOAT)
    return graph.apply("mul", graph.apply("sub", one, x), graph.apply("add", one, x))


def _log1p(graph: Graph, _: Equation, x: int) -> int:
    """Computes log(1 + x) × x / ((1 + x) − 1). The quotient makes up for the digits lost in the sum (Goldberg 1991)."""
    op, one = graph.apply, graph.const(1, FLOAT)
    total = op("add", one, x)
    is_x = op("or", op("eq", total, one), op("eq", total, graph.const(math.inf, FLOAT)))
    return op("select", is_x, x, op("mul", op("log", total), op("div", x, op("sub", total, one))))


def _expm1(graph: Graph, _: Equation, x: int) -> int:
    """Computes (eˣ + 1) tanh(x / 2), in which nothing cancels."""
    op = graph.apply
    return op("mul", op("add", op("exp", x), graph.const(1, FLOAT)), op("tanh", op("mul", x, graph.const(0.5, FLOAT))))


def _logistic(graph: Graph, _: Equation, x: int) -> int:
    return _reciprocal(graph, graph.apply("add", graph.apply("exp", graph.apply("neg", x)), graph.const(1, FLOAT)))


def _shift(op: str, graph: Graph, _: Equation, x: int, count: int) -> int:
    """Shifts the bits of an integer. As in JAX, a count outside 0 to 31 shifts all out. LLVM promises nothing there."""
    last = graph.const(31, graph.kind(x))
    within = graph.apply("and", count, last)
    beyond = graph.apply(op, x, last) if op == "ashr" else graph.const(0, graph.kind(x))
    return graph.apply("select", graph.apply("eq", within, count), graph.apply(op, x, within), beyond)


def _direct(op: str) -> Scalar:
    return lambda graph, _, *args: graph.apply(op, *args)


_SAME_NAME = "add sub mul div rem neg abs max min and or xor not eq ne lt le sqrt floor ceil sin cos tanh exp log atan2"

_SCALAR_RULES: dict[str, Scalar] = {
    **{op: _direct(op) for op in _SAME_NAME.split()},
    "add_any": _direct("add"),
    "gt": lambda g, _, a, b: g.apply("lt", b, a),
    "ge": lambda g, _, a, b: g.apply("le", b, a),
    "clamp": lambda g, _, low, x, high: g.apply("min", g.apply("max", x, low), high),
    "square": lambda g, _, x: g.apply("mul", x, x),
    "one_minus_square": lambda g, _, x: _one_minus_square(g, x),
    "rsqrt": lambda g, _, x: _reciprocal(g, g.apply("sqrt", x)),
    "pow": lambda g, _, x, power: g.apply("pow", x, convert(g, power, FLOAT)),
    "tan": lambda g, _, x: g.apply("div", g.apply("sin", x), g.apply("cos", x)),
    "asin": lambda g, _, x: g.apply("atan2", x, g.apply("sqrt", _one_minus_square(g, x))),
    "acos": lambda g, _, x: g.apply("atan2", g.apply("sqrt", _one_minus_square(g, x)), x),
    "atan": lambda g, _, x: g.apply("atan2", x, g.const(1, FLOAT)),
    "is_finite": lambda g, _, x: g.apply("lt", g.apply("abs", x), g.const(math.inf, FLOAT)),
    "convert_element_type": lambda g, equation, x: convert(g, x, str(equation.types[0].dtype)),
    "bitcast_convert_type": lambda g, equation, x: bitcast(g, x, str(equation.types[0].dtype)),
    "integer_pow": _integer_pow,
    "expm1": _expm1,
    "log1p": _log1p,
    "logistic": _logistic,
    "round": _round,
    "select_n": _select_n,
    "shift_left": functools.partial(_shift, "shl"),
    "shift_right_arithmetic": functools.partial(_shift, "ashr"),
    "shift_right_logical": functools.partial(_shift, "lshr"),
    "sign": _sign,
}


def _mapped(rule: Scalar, graph: Graph, equation: Equation, *args: Array) -> Array:
    return each(functools.partial(rule, graph, equation), *args)


RULES: dict[str, Any] = {name: functools.partial(_mapped, rule) for name, rule in _SCALAR_RULES.items()}
