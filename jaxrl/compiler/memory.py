"""Variables, tables and records for the language of `lanes`. An index is shared by all lanes and is never checked."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxrl.compiler.graph import BOOL, FLAG, FLOAT, INDEX, INT, UINT, Call, Column, Memory, Node
from jaxrl.compiler.lanes import GRAPH, Array, Scalar, Value, array, identity, is_known, kind_of, node_of, where


class Field(NamedTuple):
    """Describes a field of `Records`.

    An element to which only one constant has been written reads as that constant, which is how zeros fold across
    memory. That is known only if a field is written before it is read. Otherwise, say that it is `changing`.
    """

    shape: tuple[int, ...] = ()
    kind: str = FLOAT
    changing: bool = False


@dataclasses.dataclass
class _Element:
    column: Column
    changing: bool
    written: set[Any] = dataclasses.field(default_factory=set)
    constant: Scalar = None
    """What it has been read as, if that was a constant."""

    def load(self, index: int) -> Value:
        return Value(GRAPH.get().load(self.column, index), self.column.kind)

    def read(self, index: int) -> Scalar:
        if self.changing or len(self.written) != 1 or isinstance(only := next(iter(self.written)), tuple):
            return self.load(index)
        self.constant = np.float64(only) if self.column.kind == FLOAT else only
        return self.constant

    def write(self, index: int, new: Scalar, mask: Scalar) -> None:
        if self.constant is not None and identity(new) not in self.written:
            raise ValueError("a field that was read as a constant is given another value: mark it as `changing`")
        self.written.add(identity(new))
        if mask is not True:
            new = where(mask, new, self.load(index))
        GRAPH.get().store(self.column, index, node_of(new, self.column.kind))


class Records:
    """An array of records with named fields: `records[i].pos = p` stores, and `records[i].pos` loads.

    It starts out undefined. A field that nothing reads costs nothing.
    """

    def __init__(self, length: int, /, **fields: Field) -> None:
        memory = Memory(max(length, 1))
        self.shapes = {name: field.shape for name, field in fields.items()}
        self.elements = {
            name: [_Element(Column(memory, field.kind), field.changing) for _ in np.ndindex(field.shape)]
            for name, field in fields.items()
        }

    def __getitem__(self, index: Scalar) -> Any:
        return _Record(self, index)

    def read(self, index: Scalar, name: str) -> Scalar | Array:
        node = node_of(index, INDEX)
        return array([element.read(node) for element in self.elements[name]]).reshape(self.shapes[name])[()]

    def write(self, index: Scalar, mask: Scalar = True, **fields: Any) -> None:
        """Stores fields of one record, in the lanes of `mask`."""
        node = node_of(index, INDEX)
        for name, new in fields.items():
            for element, item in zip(
                self.elements[name], np.broadcast_to(array(new), self.shapes[name]).flat, strict=True
            ):
                element.write(node, item, mask)

    def clear(self, index: Scalar) -> None:
        """Zeroes a record ahead of masked writes. The lanes that those leave out read as zero, or as the constant."""
        graph, node = GRAPH.get(), node_of(index, INDEX)
        for elements in self.elements.values():
            for element in elements:
                graph.store(element.column, node, graph.const(0, element.column.kind))


class _Record:
    def __init__(self, records: Records, index: Scalar) -> None:
        vars(self).update(_records=records, _index=index)

    def __getattr__(self, name: str) -> Any:
        return self._records.read(self._index, name)

    def __setattr__(self, name: str, new: Any) -> None:
        self._records.write(self._index, **{name: new})


class Variable:
    """A scalar or an array that branches and loops can change, through `value`.

    Its kind is that of the first value: 0.0 makes a float, False a mask, and 0 an index that all lanes share.
    """

    def __init__(self, first: Scalar | Array, kind: str | None = None) -> None:
        items = array(first)
        if kind is None:
            kind = _widest_kind(items)
        self._records = Records(1, value=Field(items.shape, kind, changing=True))
        self.value = items

    @property
    def value(self) -> Any:
        return self._records.read(0, "value")

    @value.setter
    def value(self, new: Any) -> None:
        self._records.write(0, value=new)


class Buffer:
    """An array of scalars of one kind: `buffer[i] = x` stores, and `buffer[i]` loads. It starts out undefined."""

    def __init__(self, length: int, kind: str = FLOAT) -> None:
        self.column = Column(Memory(max(length, 1)), kind)

    def __getitem__(self, index: Scalar) -> Value:
        return Value(GRAPH.get().load(self.column, node_of(index, INDEX)), self.column.kind)

    def __setitem__(self, index: Scalar, new: Scalar) -> None:
        GRAPH.get().store(self.column, node_of(index, INDEX), node_of(new, self.column.kind))


class Table:
    """Rows of scalars, of which `table[i]` picks one when the kernel runs. A row may be an array.

    An element that is the same in all rows is not looked up. Rows with values in them are stored where the table is
    made, so make it outside the loop that reads it. Rows of plain numbers also take an index of each lane's own.
    """

    def __init__(self, rows: Any) -> None:
        self._rows = rows if isinstance(rows, np.ndarray) else array(rows)
        graph, columns = GRAPH.get(), self._rows.reshape(len(self._rows), self._rows[:1].size).T
        self._sources: list[tuple[str, Any]] = []
        memory = Memory(len(self._rows))
        for items in columns:
            if is_known(items):
                numbers = np.array(items.tolist()) if items.dtype == object else items
                if (numbers == numbers[0]).all():
                    self._sources.append(("same", numbers[0]))
                else:
                    self._sources.append(("mask" if numbers.dtype == bool else "number", graph.table(numbers)))
            elif len({identity(item) for item in items}) == 1:
                self._sources.append(("same", items[0]))
            else:
                column = Column(memory, _widest_kind(items))
                for row, item in enumerate(items):
                    graph.store(column, graph.const(row, INDEX), node_of(item, column.kind))
                self._sources.append(("value", column))

    def __getitem__(self, index: Scalar) -> Any:
        if not isinstance(index, Value):
            return self._rows[index]
        return array([self._pick(*source, index) for source in self._sources]).reshape(self._rows.shape[1:])[()]

    def _pick(self, how: str, source: Any, index: Value) -> Scalar:
        graph = GRAPH.get()
        if how == "same":
            return source
        node = graph.load(source, node_of(index, INDEX)) if how == "value" else graph.lookup(source, index.node)
        entry = Value(node, graph.kind(node))
        return entry != 0 if how == "mask" else entry


def _widest_kind(items: Array) -> str:
    kinds = {kind_of(item) for item in items.flat}
    return next((kind for kind in (FLOAT, UINT, INT, INDEX) if kind in kinds), BOOL)


def call(name: str, definition: str, reads: list[Buffer], writes: list[Buffer], indices: list[Scalar]) -> None:
    """Calls a function that `definition` gives in LLVM's IR, with the addresses of the buffers and then the indices.

    In the definition, `{width}` stands for the number of lanes.
    """
    columns = [tuple(buffer.column for buffer in buffers) for buffers in (reads, writes)]
    arguments = tuple(node_of(index, INDEX) for index in indices)
    GRAPH.get().pin(Node("call", FLAG, arguments, Call(name, definition, *columns)))
