"""Activations and their slopes, as LLVM IR that works in place on an array. They turn no NaN into a number."""

import itertools

import numpy as np

from jaxrl.kernels.loops import function, tiles

# tanh x = x P(x²) / Q(x²), fitted for the least largest relative error: 2e-8 up to 9, where float32's tanh is 1.
_TANH_LIMIT = 9
_P = (1.34196322e-08, 2.06611269e-05, 0.00349898788, 0.133839734, 1)
_Q = (7.80465213e-07, 0.000329102494, 0.0258901752, 0.467172949, 1)


class _Vectors:
    """Writes operations on vectors of one length. Operands are names or numbers."""

    def __init__(self, length: int, names: "itertools.count[int]") -> None:
        self.lines: list[str] = []
        self.type, self._flags, self._names = f"<{length} x float>", f"<{length} x i1>", names

    def new(self, operation: str) -> str:
        name = f"%v{next(self._names)}"
        self.lines.append(f"{name} = {operation}")
        return name

    def apply(self, operation: str, left: str | float, right: str | float) -> str:
        return self.new(f"{operation} {self.type} {_operand(left)}, {_operand(right)}")

    def where(self, test: str, left: str, right: float, then: str | float, otherwise: str | float) -> str:
        flags = self.apply(f"fcmp {test}", left, right)
        return self.new(
            f"select {self._flags} {flags}, {self.type} {_operand(then)}, {self.type} {_operand(otherwise)}"
        )

    def clip(self, x: str, limit: float) -> str:
        x = self.where("ogt", x, limit, limit, x)
        return self.where("olt", x, -limit, -limit, x)

    def polynomial(self, coefficients: tuple[float, ...], x: str) -> str | float:
        value: str | float = coefficients[0]
        for coefficient in coefficients[1:]:
            value = self.apply("fadd contract", self.apply("fmul contract", value, x), coefficient)
        return value


def _operand(value: str | float) -> str:
    return value if isinstance(value, str) else f"splat (float 0x{np.float64(np.float32(value)).view(np.uint64):016X})"


def _tanh_fraction(vectors: _Vectors, x: str) -> tuple[str, str | float]:
    x = vectors.clip(x, _TANH_LIMIT)
    square = vectors.apply("fmul", x, x)
    return vectors.apply("fmul", x, vectors.polynomial(_P, square)), vectors.polynomial(_Q, square)


def _tanh(vectors: _Vectors, x: str) -> str:
    return vectors.clip(vectors.apply("fdiv", *_tanh_fraction(vectors, x)), 1)


def _tanh_slope(vectors: _Vectors, gradient: str, y: str) -> str:
    return vectors.apply("fmul", gradient, vectors.apply("fsub contract", 1, vectors.apply("fmul contract", y, y)))


def _elu(vectors: _Vectors, x: str) -> str:
    """Writes ELU. Below zero it is eˣ − 1, which is 2t / (1 − t) for t = tanh(x / 2)."""
    above, below = _tanh_fraction(vectors, vectors.apply("fmul", x, 0.5))
    curve = vectors.apply("fdiv", vectors.apply("fmul", above, 2), vectors.apply("fsub", below, above))
    return vectors.where("olt", x, 0, curve, x)


def _elu_slope(vectors: _Vectors, gradient: str, y: str) -> str:
    return vectors.where("ogt", y, 0, gradient, vectors.apply("fmul", gradient, vectors.apply("fadd", y, 1)))


_FORWARD = {"tanh": _tanh, "elu": _elu, "relu": lambda vectors, x: vectors.where("olt", x, 0, 0, x)}
_BACKWARD = {
    "tanh": _tanh_slope,
    "elu": _elu_slope,
    "relu": lambda vectors, gradient, y: vectors.where("ogt", y, 0, gradient, 0),
}


def activate(name: str, kind: str, size: int, width: int, backward: bool) -> str:
    """Writes `@name(values)`, or with `backward`, `@name(gradients, activated)` to take gradients back through it."""
    pointers, names = ("values", "activated")[: 1 + backward], itertools.count()

    def at(start: str | int, length: int) -> str:
        vectors = _Vectors(length, names)
        places = [vectors.new(f"getelementptr float, ptr %{pointer}, i64 {start}") for pointer in pointers]
        operands = [vectors.new(f"load {vectors.type}, ptr {place}, align 4") for place in places]
        result = _BACKWARD[kind](vectors, *operands) if backward else _FORWARD[kind](vectors, *operands)
        return "\n".join([*vectors.lines, f"store {vectors.type} {result}, ptr {places[0]}, align 4"])

    step = 2 * width  # Two vectors at a time hide each other's delays.
    whole, rest = size - size % step, size % step
    parts = [tiles("start", whole, step, at("%start", step)) if whole else "", at(whole, rest) if rest else ""]
    return function(name, " ".join(pointers), width, "\n".join(parts))
