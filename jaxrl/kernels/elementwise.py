"""Activations, sums and products of arrays, and their gradients, as LLVM IR. They turn no NaN into a number."""

import itertools
import math
from collections.abc import Callable

from jaxrl.kernels.loops import function, tiles
from jaxrl.kernels.vectors import Operand, Vectors

# tanh x = x P(x²) / Q(x²), fitted for the least largest relative error: 2e-8 up to 9, where float32's tanh is 1.
_TANH_LIMIT = 9
_P = (1.34196322e-08, 2.06611269e-05, 0.00349898788, 0.133839734, 1)
_Q = (7.80465213e-07, 0.000329102494, 0.0258901752, 0.467172949, 1)
_GELU = (0.044715 * math.sqrt(8 / math.pi), math.sqrt(8 / math.pi))
"""GELU, in the approximation that flax uses by default, is x times the sigmoid of (a x² + b) x."""
_LEAK = 0.01


def _tanh_fraction(v: Vectors, x: str) -> tuple[str, Operand]:
    x = v.clip(x, _TANH_LIMIT)
    square = v.apply("fmul", x, x)
    return v.apply("fmul", x, v.polynomial(_P, square)), v.polynomial(_Q, square)


def _tanh(v: Vectors, x: str) -> str:
    return v.clip(v.apply("fdiv", *_tanh_fraction(v, x)), 1)


def _elu(v: Vectors, x: str) -> str:
    """Writes ELU. Below zero it is eˣ − 1, which is 2t / (1 − t) for t = tanh(x / 2)."""
    above, below = _tanh_fraction(v, v.apply("fmul", x, 0.5))
    return v.where("olt", x, 0, v.apply("fdiv", v.apply("fmul", above, 2), v.apply("fsub", below, above)), x)


def _sigmoid(v: Vectors, x: str) -> str:
    """Writes (1 + tanh(x / 2)) / 2. Far out it is exactly 0 or 1, so that a gate stops even a huge input."""
    middle = v.add(v.multiply(_tanh(v, v.multiply(x, 0.5)), 0.5), 0.5)
    return v.where("olt", x, -2 * _TANH_LIMIT, 0, v.where("ogt", x, 2 * _TANH_LIMIT, 1, middle))


def _gelu_gate(v: Vectors, x: str) -> str:
    return _sigmoid(v, v.multiply(x, v.polynomial(_GELU, v.multiply(x, x))))


def _gated_slope(v: Vectors, gate: str, inner: str) -> str:
    """Writes the slope of x × sigmoid(u), from that sigmoid and from `inner`, which is x du/dx."""
    return v.add(v.multiply(v.multiply(gate, v.subtract(1, gate)), inner), gate)


def _gelu_gradient(v: Vectors, gradient: str, x: str) -> str:
    inner = v.multiply(x, v.polynomial((3 * _GELU[0], _GELU[1]), v.multiply(x, x)))
    return v.multiply(gradient, _gated_slope(v, _gelu_gate(v, x), inner))


_VALUES: dict[str, Callable[..., Operand]] = {
    "tanh": _tanh,
    "relu": lambda v, x: v.where("olt", x, 0, 0, x),
    "elu": _elu,
    "sigmoid": _sigmoid,
    "silu": lambda v, x: v.multiply(x, _sigmoid(v, x)),
    "gelu": lambda v, x: v.multiply(x, _gelu_gate(v, x)),
    "leaky_relu": lambda v, x: v.where("olt", x, 0, v.multiply(x, _LEAK), x),
    "complement": lambda v, x: v.subtract(1, x),
    "add": Vectors.add,
    "multiply": Vectors.multiply,
}
_GRADIENTS: dict[str, Callable[..., Operand]] = {
    "tanh": lambda v, gradient, y: v.apply("fmul", gradient, v.subtract(1, v.multiply(y, y))),
    "relu": lambda v, gradient, y: v.where("ogt", y, 0, gradient, 0),
    "elu": lambda v, gradient, y: v.where("ogt", y, 0, gradient, v.apply("fmul", gradient, v.apply("fadd", y, 1))),
    "sigmoid": lambda v, gradient, y: v.multiply(gradient, v.multiply(y, v.subtract(1, y))),
    "silu": lambda v, gradient, x: v.multiply(gradient, _gated_slope(v, _sigmoid(v, x), x)),
    "gelu": _gelu_gradient,
    "leaky_relu": lambda v, gradient, x: v.where("olt", x, 0, v.multiply(gradient, _LEAK), gradient),
    "complement": lambda v, gradient: v.subtract(0, gradient),
}
_OPERATIONS: dict[str, Callable[..., Operand]] = {
    **_VALUES,
    **{f"{kind}_gradient": write for kind, write in _GRADIENTS.items()},
    "copy": lambda v, x: x,
    "zero": lambda v: 0,
}

SLOPE_FROM_RESULT = ("tanh", "relu", "elu", "sigmoid")
LINEAR = ("add", "complement")
"""The gradients of these need no value. Those of the kinds in neither list need the input."""


def mapped(name: str, operation: str, operands: int, size: int, width: int) -> str:
    """Writes `@name(*operands, result)` for a kind of layer, for `KIND_gradient`, or for `copy` or `zero`.

    The result may be written over an operand. A gradient's operands are the result's gradient and the value it needs.
    """
    pointers, names = [f"operand{index}" for index in range(operands)], itertools.count()

    def at(start: str | int, length: int) -> str:
        v = Vectors(length, names)
        result = _OPERATIONS[operation](v, *(v.load(v.at(f"%{pointer}", start)) for pointer in pointers))
        v.store(result, v.at("%result", start))
        return v.text

    step = 2 * width  # Two vectors at a time hide each other's delays.
    whole, rest = size - size % step, size % step
    parts = [tiles("start", whole, step, at("%start", step)) if whole else "", at(whole, rest) if rest else ""]
    return function(name, " ".join([*pointers, "result"]), width, "\n".join(parts))
