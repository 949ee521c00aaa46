"""The compiler's intermediate form: a graph of pure scalar operations, in which a value is its node's index."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

FLOAT, INT, BOOL = "float32", "int32", "bool"


class Unsupported(Exception):
    """The function uses something that the compiler lacks, or the machine cannot run kernels. The message names it."""


def _divide(a: Any, b: Any) -> Any:
    if a.dtype == FLOAT:
        return a / b
    return np.where(b == 0, -1, (a - np.fmod(a, b)) // b)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": lambda a, b: np.fmod(a, b) if a.dtype == FLOAT else np.where(b == 0, a, np.fmod(a, b)),
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
    "to_float": np.float32,
    "to_int": lambda x: np.clip(np.nan_to_num(np.float64(x)), -(2**31), 2**31 - 1),
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "pow": np.float_power,
    "atan2": np.arctan2,
}
"""What each operation means, in NumPy. Integer division and conversion follow XLA at the edges."""

_RESULT_KINDS = {"eq": BOOL, "ne": BOOL, "lt": BOOL, "le": BOOL, "to_float": FLOAT, "to_int": INT}


class Node(NamedTuple):
    """One of `OPERATIONS` on `args`, or a leaf, which `detail` describes.

    The leaves are `const` (its bytes), `input` (its slot), `carry` (a loop's variable inside the loop) and `exit` (the
    same after the loop). The last two have (loop, position).
    """

    op: str
    kind: str
    args: tuple[int, ...] = ()
    detail: Any = None


@dataclasses.dataclass
class Loop:
    """`carries = first`, then `carries = following` for as long as carry 0 is true in any lane."""

    carries: list[int]
    first: list[int]
    following: list[int]
    trips: int
    """An estimate, used only to decide how many threads a batch is worth."""


class Graph:
    """Nodes in an order in which arguments come first. Equal nodes are stored once."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.loops: list[Loop] = []
        self.constants: dict[int, Any] = {}
        self._indices: dict[Node, int] = {}

    def kind(self, value: int) -> str:
        return self.nodes[value].kind

    def input(self, slot: int, kind: str) -> int:
        return self._add(Node("input", kind, detail=slot))

    def const(self, number: Any, kind: str) -> int:
        scalar = np.dtype(kind).type(number)
        value = self._add(Node("const", kind, detail=scalar.tobytes()))
        self.constants[value] = scalar
        return value

    def apply(self, op: str, *args: int) -> int:
        return self._add(Node(op, self.result_kind(op, args), args))

    def result_kind(self, op: str, args: Sequence[int]) -> str:
        return _RESULT_KINDS.get(op) or self.nodes[args[-1]].kind

    def loop(self, first: Sequence[int], body: Callable[[list[int]], Sequence[int]], trips: int) -> list[int]:
        """Adds a `Loop` whose `body` maps the carries to the following ones, and returns their last values."""
        number = len(self.loops)

        def leaves(op: str) -> list[int]:
            return [self._add(Node(op, self.kind(value), detail=(number, i))) for i, value in enumerate(first)]

        loop = Loop(leaves("carry"), list(first), [], trips)
        self.loops.append(loop)
        loop.following = list(body(loop.carries))
        return leaves("exit")

    def _add(self, node: Node) -> int:
        value = self._indices.setdefault(node, len(self.nodes))
        if value == len(self.nodes):
            self.nodes.append(node)
        return value
