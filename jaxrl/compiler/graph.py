"""The compiler's intermediate form: a graph of scalar operations, in which a value is its node's index.

Most nodes are pure, and the schedule may put them wherever their arguments are known. Those that read or write memory
are pinned: they run in the order in which they were added, inside the branch or loop that was open then.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

FLOAT, INT, UINT, BOOL = "float32", "int32", "uint32", "bool"
"""The kinds of value that each lane has its own of."""
INDEX, FLAG = "index", "flag"
"""An integer and a truth value that all lanes share. They steer branches and loops, and address memory."""


class Unsupported(Exception):
    """The function uses something that the compiler lacks, or the machine cannot run kernels. The message names it."""


def _divide(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b)


def _saturated(kind: str) -> Callable[[Any], Any]:
    return lambda x: np.clip(np.nan_to_num(np.float64(x)), np.iinfo(kind).min, np.iinfo(kind).max)


def _same_bits(kind: str) -> Callable[[Any], Any]:
    return lambda x: (x.astype(FLOAT) if x.dtype.kind == "f" else x).view(kind)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": lambda a, b: np.fmod(a, b) if a.dtype.kind == "f" else np.where(b == 0, a, np.fmod(a, b)),
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "lshr": lambda a, b: (a.astype(np.uint32) >> b.astype(np.uint32)).astype(a.dtype),
    "ashr": lambda a, b: (a.astype(np.int32) >> b.astype(np.int32)).astype(a.dtype),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
    "to_float": np.float64,
    "to_int": _saturated(INT),
    "to_uint": _saturated(UINT),
    "as_float": _same_bits(FLOAT),
    "as_int": _same_bits(INT),
    "as_uint": _same_bits(UINT),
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
    "any": lambda mask: mask,
    "spread": lambda shared: shared,
}
"""What each operation means for one lane, in NumPy. Integers wrap, and follow XLA in division and conversion.

`to_` converts between floats and integers, and `as_` keeps the 32 bits and changes their kind.
`any` gives the flag that a mask is true in some lane, and `spread` gives every lane a copy of an index or a flag.
"""

COMPARISONS = ("eq", "ne", "lt", "le")
CONVERSIONS = {FLOAT: "to_float", INT: "to_int", UINT: "to_uint"}
BITCASTS = {FLOAT: "as_float", INT: "as_int", UINT: "as_uint"}
_RESULT_KINDS = {op: kind for kind, op in (*CONVERSIONS.items(), *BITCASTS.items())} | {"any": FLAG}


class Node(NamedTuple):
    """One of `OPERATIONS` on `args`, or one of these, which `detail` describes:

    - `const` has its bytes, and `input` its slot.
    - `load` (index) and `store` (index, value) have a `Column`, and `lookup` (index) has a table's number.
    - `counter` is the variable of a counted loop, and `leave` (flag) ends the loop that it is in.
    - `call` (indices) has a `Call`.
    """

    op: str
    kind: str
    args: tuple[int, ...] = ()
    detail: Any = None


@dataclasses.dataclass(eq=False)
class Memory:
    """An array of `length` records on the kernel's stack."""

    length: int


@dataclasses.dataclass(eq=False)
class Column:
    """One field of each record in a memory. If nothing loads from it, it takes no room and its stores are dropped."""

    memory: Memory
    kind: str


class Call(NamedTuple):
    """A function in LLVM's IR. It takes the address of each column, which must be alone in its memory, then indices."""

    name: str
    definition: str
    reads: tuple[Column, ...]
    writes: tuple[Column, ...]


@dataclasses.dataclass(eq=False)
class Region:
    """The whole `program`, a `branch` (flag), a `count` (start, stop), or a `loop` that runs until a `leave`."""

    kind: str
    parent: "Region | None" = None
    args: tuple[int, ...] = ()
    trips: float = 1
    """An estimate of how often it runs each time that it is reached, to decide how many threads a batch is worth."""
    end: int = 0
    """Its place in the order of the nodes, which is after all that were added inside it."""


class Graph:
    """Nodes in an order in which arguments come first. Equal pure nodes are stored once.

    With `double`, floats are computed in float64. Inputs and outputs are float32 all the same.
    """

    def __init__(self, double: bool = False) -> None:
        self.double = double
        self.nodes: list[Node] = []
        self.constants: dict[int, Any] = {}
        self.tables: list[np.ndarray] = []
        self.program = self.region = Region("program")
        self.pinned: dict[int, Region] = {}
        self._indices: dict[Node, int] = {}

    def kind(self, value: int) -> str:
        return self.nodes[value].kind

    def dtype(self, kind: str) -> np.dtype:
        return np.dtype({FLOAT: "float64" if self.double else FLOAT, INDEX: "int64", FLAG: BOOL}.get(kind, kind))

    def input(self, slot: int, kind: str) -> int:
        return self._add(Node("input", kind, detail=slot))

    def const(self, number: Any, kind: str) -> int:
        scalar = self.dtype(kind).type(number)
        value = self._add(Node("const", kind, detail=scalar.tobytes()))
        self.constants[value] = scalar
        return value

    def apply(self, op: str, *args: int) -> int:
        return self._add(Node(op, self.result_kind(op, args), args))

    def result_kind(self, op: str, args: Sequence[int]) -> str:
        kind = self.nodes[args[-1]].kind
        if op in COMPARISONS:
            return FLAG if kind in (INDEX, FLAG) else BOOL
        if op == "spread":
            return INT if kind == INDEX else BOOL
        return _RESULT_KINDS.get(op, kind)

    def load(self, column: Column, index: int) -> int:
        return self.pin(Node("load", column.kind, (index,), column))

    def store(self, column: Column, index: int, value: int) -> None:
        assert self.kind(value) == column.kind
        self.pin(Node("store", column.kind, (index, value), column))

    def table(self, numbers: np.ndarray) -> int:
        """Adds constants, floats or integers, for `lookup` to choose from. Returns the table's number."""
        self.tables.append(numbers.astype(self.dtype(FLOAT if numbers.dtype.kind == "f" else INT)))
        return len(self.tables) - 1

    def lookup(self, table: int, index: int) -> int:
        """Returns a table's entry. A shared index must be in range, and one that differs between lanes is clamped."""
        kind = FLOAT if self.tables[table].dtype.kind == "f" else self.kind(index)
        return self.pin(Node("lookup", kind, (index,), table))

    def pin(self, node: Node) -> int:
        self.pinned[len(self.nodes)] = self.region
        self.nodes.append(node)
        return len(self.nodes) - 1

    @contextlib.contextmanager
    def inside(self, kind: str, *args: int, trips: float = 1) -> Iterator[None]:
        """Opens a `Region` for the nodes that are added in the block."""
        outer = self.region
        self.region = region = Region(kind, outer, args, trips)
        try:
            yield
        finally:
            # The marker gives each region a place of its own in the order, also one that ends where another does.
            region.end, self.region = self.pin(Node("end", FLAG)), outer

    def _add(self, node: Node) -> int:
        value = self._indices.setdefault(node, len(self.nodes))
        if value == len(self.nodes):
            self.nodes.append(node)
        return value
