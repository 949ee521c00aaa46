"""Float32 `exp`, `log` and `tanh` in a graph's own operations. C's would be one call for each lane.

Each is within three units in the last place, and treats infinities and NaN as C does. As in XLA, a subnormal number
counts as zero.
"""

import math
from collections.abc import Sequence

import numpy as np

from jaxrl.compiler.graph import FLOAT, INT, Graph

_LN2_HIGH = 355 / 512
"""This part of ln 2 is short enough to be multiplied exactly."""
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075, -929569 / 638512875)
_TANH_SERIES_LIMIT = 0.55


def exp(graph: Graph, x: int) -> int:
    """Computes 2ⁿ eʳ, for the whole n that leaves r within ±ln 2 / 2."""
    op, number, whole = graph.apply, lambda value: graph.const(value, FLOAT), lambda value: graph.const(value, INT)
    x = op("select", op("lt", x, number(-104)), number(-104), op("select", op("lt", number(89), x), number(89), x))
    doublings = op("rint", op("mul", x, number(1 / math.log(2))))
    for part in (_LN2_HIGH, math.log(2) - _LN2_HIGH):
        x = op("sub", x, op("mul", doublings, number(part)))
    result, count = _polynomial(graph, [1 / math.factorial(power) for power in range(8)], x), op("to_int", doublings)
    half = op("ashr", count, whole(1))
    for share in (half, op("sub", count, half)):  # Near the ends of the range, 2ⁿ itself is no float.
        bits = op("shl", op("add", share, whole(_EXPONENT_BIAS)), whole(_MANTISSA_BITS))
        result = op("mul", result, op("as_float", bits))
    return result


def log(graph: Graph, x: int) -> int:
    """Computes n ln 2 + 2 artanh((m − 1) / (m + 1)), for x = 2ⁿ m with m between √½ and √2."""
    op, number, shift = graph.apply, lambda value: graph.const(value, FLOAT), graph.const(_MANTISSA_BITS, INT)
    bits = op("as_int", x)
    doublings = op("ashr", op("sub", bits, op("as_int", number(math.sqrt(0.5)))), shift)
    rest = op("as_float", op("sub", bits, op("shl", doublings, shift)))
    ratio = op("div", op("sub", rest, number(1)), op("add", rest, number(1)))
    result = op("mul", ratio, _polynomial(graph, [2 / power for power in range(1, 11, 2)], op("mul", ratio, ratio)))
    result = op("add", result, op("mul", op("to_float", doublings), number(math.log(2))))
    tiny = number(np.finfo(np.float32).tiny)
    result = op("select", op("lt", x, number(math.inf)), result, x)
    below = op("select", op("lt", op("abs", x), tiny), number(-math.inf), number(math.nan))
    return op("select", op("lt", x, tiny), below, result)


def tanh(graph: Graph, x: int) -> int:
    """Computes ±(1 − 2 / (e²ˣ + 1)), or near zero, where that would cancel, a series."""
    op, number = graph.apply, lambda value: graph.const(value, FLOAT)
    size = op("abs", x)
    far = op("sub", number(1), op("div", number(2), op("add", exp(graph, op("add", size, size)), number(1))))
    near = op("mul", x, _polynomial(graph, _TANH_SERIES, op("mul", x, x)))
    signed = op("select", op("lt", x, number(0)), op("neg", far), far)
    return op("select", op("lt", size, number(_TANH_SERIES_LIMIT)), near, signed)


def _polynomial(graph: Graph, factors: Sequence[float], x: int) -> int:
    """Evaluates a polynomial whose constant term comes first."""
    total = graph.const(factors[-1], FLOAT)
    for factor in reversed(factors[:-1]):
        total = graph.apply("add", graph.apply("mul", total, x), graph.const(factor, FLOAT))
    return total
