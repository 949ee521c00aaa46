"""Simplifies each operation as it joins the graph, so that an index worked out from constants is a constant at once."""

import math
from collections.abc import Sequence

import numpy as np

from jaxrl.compiler import approximations
from jaxrl.compiler.graph import BOOL, FLAG, FLOAT, OPERATIONS, Graph

_COMMUTATIVE = frozenset({"add", "mul", "max", "min", "and", "or", "xor", "eq", "ne"})


class SimplifyingGraph(Graph):
    """A graph that folds constants and identities. Results keep their value up to rounding and the sign of zero.

    With `fast_math` it also takes every variable to be finite, so that 0 × x and x − x vanish. That is what turns dense
    algebra on a model's mostly zero constants into sparse code.
    """

    def __init__(self, fast_math: bool = False, double: bool = False) -> None:
        super().__init__(double)
        self.fast_math = fast_math
        self._simplified: dict[tuple[str, tuple[int, ...]], int] = {}

    def apply(self, op: str, *args: int) -> int:
        value = self._simplified.get((op, args))
        if value is None:
            value = self._simplified[op, args] = self._simplify(op, args)
        return value

    def _simplify(self, op: str, args: Sequence[int]) -> int:
        if all(arg in self.constants for arg in args):
            with np.errstate(all="ignore"):
                return self.const(OPERATIONS[op](*(self.constants[arg] for arg in args)), self.result_kind(op, args))
        if op in _COMMUTATIVE:
            args = sorted(args, key=lambda arg: (arg in self.constants, arg))  # A constant goes second.
        rule = getattr(self, f"_rule_{op}", None)
        value = rule(*args) if rule else None
        return super().apply(op, *args) if value is None else value

    def _is(self, value: int, number: float) -> bool:
        return value in self.constants and self.constants[value] == number

    def _finite(self, value: int) -> bool:
        return self.fast_math or self.kind(value) != FLOAT

    def _operand(self, value: int, op: str) -> int | None:
        """Returns x if `value` is op(x), and otherwise None."""
        node = self.nodes[value]
        return node.args[0] if node.op == op else None

    # Each rule returns a simpler value, or None.

    def _rule_neg(self, a: int) -> int | None:
        return self._operand(a, "neg")

    def _rule_not(self, a: int) -> int | None:
        return self._operand(a, "not")

    def _rule_add(self, a: int, b: int) -> int | None:
        if self._is(b, 0):
            return a
        for kept, other in ((a, b), (b, a)):
            if (negated := self._operand(other, "neg")) is not None:
                return self.apply("sub", kept, negated)
        return None

    def _rule_sub(self, a: int, b: int) -> int | None:
        if self._is(b, 0):
            return a
        if self._is(a, 0):
            return self.apply("neg", b)
        if a == b and self._finite(a):
            return self.const(0, self.kind(a))
        negated = self._operand(b, "neg")
        return None if negated is None else self.apply("add", a, negated)

    def _rule_mul(self, a: int, b: int) -> int | None:
        if self._is(b, 1):
            return a
        if self._is(b, -1):
            return self.apply("neg", a)
        if self._is(b, 0) and self._finite(a):
            return b
        for kept, other in ((a, b), (b, a)):
            # Signs move outwards, so that x y and (−x) y share one product.
            if (negated := self._operand(other, "neg")) is not None:
                return self.apply("neg", self.apply("mul", kept, negated))
            node = self.nodes[other]
            if node.op == "select" and self._is(node.args[1], 1) and self._is(node.args[2], 0) and self._finite(kept):
                return self.apply("select", node.args[0], kept, node.args[2])
        return None

    def _rule_abs(self, a: int) -> int | None:
        negated = self._operand(a, "neg")
        return None if negated is None else self.apply("abs", negated)

    def _rule_div(self, a: int, b: int) -> int | None:
        if self._is(b, 1):
            return a
        if self.fast_math and self.kind(a) == FLOAT and not self._is(a, 1):
            # Divisions are slow and divisors recur, as when a vector is normalised.
            return self.apply("mul", a, self.apply("div", self.const(1, FLOAT), b))
        return None

    def _rule_pow(self, a: int, b: int) -> int | None:
        if self._is(b, 1):
            return a
        return self.apply("mul", a, a) if self._is(b, 2) else None

    def _rule_max(self, a: int, b: int) -> int | None:
        return a if a == b or self._is(b, -math.inf) else self._as_select(a, b, b, a)

    def _rule_min(self, a: int, b: int) -> int | None:
        return a if a == b or self._is(b, math.inf) else self._as_select(b, a, b, a)

    def _as_select(self, low: int, high: int, then: int, otherwise: int) -> int | None:
        """Rewrites a maximum or minimum as a select, which on x86 is one instruction in place of three."""
        return self.apply("select", self.apply("lt", low, high), then, otherwise) if self.fast_math else None

    def _rule_and(self, a: int, b: int) -> int | None:
        if self.kind(a) in (BOOL, FLAG) and b in self.constants:
            return a if self.constants[b] else b
        return a if a == b else None

    def _rule_or(self, a: int, b: int) -> int | None:
        if self.kind(a) in (BOOL, FLAG) and b in self.constants:
            return b if self.constants[b] else a
        return a if a == b else None

    def _rule_eq(self, a: int, b: int) -> int | None:
        return self.const(True, self.result_kind("eq", [a])) if a == b and self._finite(a) else None

    def _rule_ne(self, a: int, b: int) -> int | None:
        return self.const(False, self.result_kind("ne", [a])) if a == b and self._finite(a) else None

    def _rule_select(self, condition: int, then: int, otherwise: int) -> int | None:
        if condition in self.constants:
            return then if self.constants[condition] else otherwise
        if then == otherwise or (self._is(then, 0) and self._is(otherwise, 0)):
            return then
        if self.kind(then) == self.kind(condition) and then in self.constants and otherwise in self.constants:
            return condition if self.constants[then] else self.apply("not", condition)
        return None

    def _rule_to_float(self, a: int) -> int | None:
        node = self.nodes[a]
        if node.op == "select" and all(arg in self.constants for arg in node.args[1:]):
            return self.apply("select", node.args[0], *(self.apply("to_float", arg) for arg in node.args[1:]))
        return None

    def _rule_exp(self, a: int) -> int | None:
        return None if self.double or self.fast_math else approximations.exp(self, a)

    def _rule_log(self, a: int) -> int | None:
        return None if self.double or self.fast_math else approximations.log(self, a)

    def _rule_tanh(self, a: int) -> int | None:
        return None if self.double or self.fast_math else approximations.tanh(self, a)

    def _rule_sin(self, a: int) -> int | None:
        return self._sine(a, 0) if self.fast_math else None

    def _rule_cos(self, a: int) -> int | None:
        return self._sine(a, 1) if self.fast_math else None

    def _sine(self, x: int, quarter_turns: int) -> int:
        """Computes sin(x + quarter_turns π/2) within 2e-7 for |x| < 10⁴. C's would be one call for each lane."""
        op, number = self.apply, lambda value: self.const(value, FLOAT)
        turns = op("rint", op("mul", x, number(2 / math.pi)))
        # Cody and Waite's reduction: the leading parts of π/2 are short enough to be multiplied exactly.
        rest = math.pi / 2
        for bits in (7, 17, 60):
            part = round(rest * 2**bits) / 2**bits
            x, rest = op("sub", x, op("mul", turns, number(part))), rest - part
        square = op("mul", x, x)

        def taylor(powers: range) -> int:
            total = number(0)
            for power in reversed(powers):
                total = op("add", op("mul", total, square), number((-1) ** (power // 2) / math.factorial(power)))
            return total

        def in_second_half(period: int) -> int:
            cycles = op("mul", op("add", turns, number(quarter_turns)), number(1 / period))
            return op("le", number(0.5), op("sub", cycles, op("floor", cycles)))

        odd, negative = in_second_half(2), in_second_half(4)
        size = op("select", odd, taylor(range(0, 10, 2)), op("mul", x, taylor(range(1, 11, 2))))
        return op("select", negative, op("neg", size), size)
