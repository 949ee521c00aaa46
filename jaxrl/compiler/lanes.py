"""A small language for kernels, embedded in Python: arithmetic on `Value`s adds to the graph that is being built.

A program is written for one instance, and runs with one instance in each lane. Plain numbers mix with values and fold
away, so the same function serves for what is known when compiling and for what is not. Vectors and matrices are NumPy
arrays of objects, on which `+`, `*` and `@` work as usual, and so do the functions here. Compare scalars, not arrays,
and write `negate(mask)` for `~mask`, which is wrong on Python's own truth values.

Every lane computes both sides of a `where`. The side that is not chosen may be infinite or NaN.

`control` has branches and loops, `memory` has variables, tables and records, and `tracing` inlines JAX functions.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl.compiler.graph import BOOL, FLAG, FLOAT, INDEX, INT, OPERATIONS, UINT, Graph

Scalar = Any
"""A `Value`, or a plain number or truth value."""
Array = Any
"""A NumPy array of scalars."""

GRAPH: contextvars.ContextVar[Graph] = contextvars.ContextVar("graph")
"""The graph that is being built."""

_RANKS = {FLAG: 0, BOOL: 1, INDEX: 2, INT: 3, UINT: 4, FLOAT: 5}


def _operator(op: str, swapped: bool = False) -> Callable[..., Any]:
    def method(self: "Value", other: Any) -> Any:
        if isinstance(other, np.ndarray) and other.ndim:
            return NotImplemented
        return _apply(op, other, self) if swapped else _apply(op, self, other)

    return method


class Value:
    """A scalar that is known only when the kernel runs. `kind` is one of the kinds in `graph`."""

    __slots__ = ("kind", "node")

    def __init__(self, node: int, kind: str) -> None:
        self.node, self.kind = node, kind

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")

    def __neg__(self) -> Scalar:
        return _apply("neg", self)

    def __abs__(self) -> Scalar:
        return _apply("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("this value is not known when compiling: use `where` or `when`")

    def __repr__(self) -> str:
        return f"Value({self.node}, {self.kind})"


def kind_of(x: Scalar) -> str:
    """Returns a scalar's kind. Plain truth values and integers, except a uint32, count as shared by all lanes."""
    if isinstance(x, Value):
        return x.kind
    if isinstance(x, bool | np.bool_):
        return FLAG
    if isinstance(x, np.uint32):
        return UINT
    return INDEX if isinstance(x, int | np.integer) else FLOAT


def node_of(x: Scalar, kind: str) -> int:
    """Returns the node for a scalar, converted to a kind that is at least as general as its own."""
    graph = GRAPH.get()
    if not isinstance(x, Value):
        if _RANKS[kind_of(x)] > _RANKS[kind]:
            raise TypeError(f"{x!r} is not of the kind {kind}")
        return graph.const(x, kind)
    if x.kind == kind:
        return x.node
    if _RANKS[x.kind] > _RANKS[kind]:
        raise TypeError(f"a value of the kind {x.kind} cannot become one of the kind {kind}")
    if x.kind in (FLAG, BOOL) and kind != BOOL:
        return graph.apply("select", x.node, graph.const(1, kind), graph.const(0, kind))
    node = graph.apply("spread", x.node) if x.kind in (INDEX, FLAG) else x.node
    return graph.apply("to_float" if kind == FLOAT else "as_uint", node) if kind in (FLOAT, UINT) else node


def value_of(node: int) -> Scalar:
    """Returns the scalar for a node, which for a constant is a plain number."""
    graph = GRAPH.get()
    if node not in graph.constants:
        return Value(node, graph.kind(node))
    return np.float64(graph.constants[node]) if graph.kind(node) == FLOAT else graph.constants[node]


def identity(x: Scalar) -> Any:
    """Returns a key that is equal for two scalars only if they are the same value."""
    return ("node", x.node) if isinstance(x, Value) else np.asarray(x).item()


def is_known(x: Scalar | Array) -> bool:
    """Returns whether a scalar, or all of an array, is known when compiling."""
    items = np.asarray(x)
    return items.dtype != object or not any(isinstance(item, Value) for item in items.flat)


def is_zero(x: Scalar | Array) -> bool:
    """Returns whether a scalar, or all of an array, is known to be zero or false."""
    return is_known(x) and not np.any(x)


def array(items: Any) -> Array:
    """Returns an array of objects, into which values can be assigned."""
    return np.array(items, dtype=object)


def zeros(*shape: int) -> Array:
    return np.full(shape, 0.0, dtype=object)


def _apply(op: str, *operands: Scalar) -> Scalar:
    if not any(isinstance(operand, Value) for operand in operands):
        with np.errstate(all="ignore"):
            return np.asarray(OPERATIONS[op](*map(np.asarray, operands)))[()]
    kind = FLOAT if op in ("div", "pow") else max(map(kind_of, operands), key=_RANKS.__getitem__)
    return value_of(GRAPH.get().apply(op, *(node_of(operand, kind) for operand in operands)))


def elementwise(function: Callable[..., Scalar]) -> Callable[..., Any]:
    """Lets a function of scalars take arrays, which are broadcast."""

    @functools.wraps(function)
    def mapped(*operands: Any) -> Any:
        if any(isinstance(operand, np.ndarray) for operand in operands):
            return np.frompyfunc(function, len(operands), 1)(*operands)
        return function(*operands)

    return mapped


def _function(op: str) -> Callable[..., Any]:
    return elementwise(functools.partial(_apply, op))


sqrt, sin, cos, floor, maximum, minimum = map(_function, ("sqrt", "sin", "cos", "floor", "max", "min"))
exp, log = map(_function, ("exp", "log"))
"""These two, and `**` other than a square, call the C library for each lane, and so are slow."""


@elementwise
def where(condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
    if not isinstance(condition, Value):
        return then if condition else otherwise
    kind = max(kind_of(then), kind_of(otherwise), key=_RANKS.__getitem__)
    if condition.kind == BOOL:
        kind = {INDEX: INT, FLAG: BOOL}.get(kind, kind)
    return value_of(GRAPH.get().apply("select", condition.node, node_of(then, kind), node_of(otherwise, kind)))


def clip(x: Any, low: Any, high: Any) -> Any:
    return minimum(maximum(x, low), high)


@elementwise
def negate(mask: Scalar) -> Scalar:
    return _apply("not", mask) if isinstance(mask, Value) else np.bool_(not mask)


@elementwise
def to_int(x: Scalar) -> Scalar:
    """Returns a float without its fraction, as an integer that differs between lanes."""
    return _apply("to_int", x) if isinstance(x, Value) else int(x)


def any_lane(mask: Scalar) -> Scalar:
    """Returns the flag that a mask is true in some lane. No lane's result may depend on that."""
    if not isinstance(mask, Value | bool | np.bool_) or kind_of(mask) not in (BOOL, FLAG):
        raise TypeError(f"{mask!r} is not a truth value")
    return _apply("any", mask) if kind_of(mask) == BOOL else mask


def largest(items: Any) -> Scalar:
    return _pairwise(maximum, list(np.ravel(array(items))))


def smallest(items: Any) -> Scalar:
    return _pairwise(minimum, list(np.ravel(array(items))))


def _pairwise(combine: Callable[..., Scalar], items: list[Scalar]) -> Scalar:
    half = len(items) // 2
    return combine(_pairwise(combine, items[:half]), _pairwise(combine, items[half:])) if half else items[0]
