"""Gives each column that a program uses its place on the kernel's stack."""

from typing import NamedTuple

from jaxrl.compiler.graph import BOOL, FLAG, FLOAT, INDEX, INT, UINT, Column, Graph, Memory
from jaxrl.compiler.schedule import Block


class Place(NamedTuple):
    memory: str
    """The name of the memory's address in the IR."""
    stride: int
    offset: int
    """The bytes from one record to the next, and from the start of a record to this column."""


class Layout:
    """The fields of a record lie together, so that a memory of which little is used takes little of the cache."""

    def __init__(self, graph: Graph, program: Block, width: int) -> None:
        floats = graph.dtype(FLOAT).itemsize * width
        sizes = {FLOAT: floats, BOOL: floats, INT: 4 * width, UINT: 4 * width, INDEX: 8, FLAG: 8}
        used: dict[Memory, dict[Column, int]] = {}
        for value in program.values():
            node = graph.nodes[value]
            columns = [node.detail] if node.op in ("load", "store") else []
            if node.op == "call":
                columns = [*node.detail.reads, *node.detail.writes]
            for column in columns:
                used.setdefault(column.memory, {})[column] = sizes[column.kind]
        self.places: dict[Column, Place] = {}
        lines = []
        for number, (memory, fields) in enumerate(used.items()):
            alignment, offset = max(fields.values()), 0
            stride = -(-sum(fields.values()) // alignment) * alignment
            for column in sorted(fields, key=fields.__getitem__, reverse=True):
                self.places[column] = Place(f"%memory{number}", stride, offset)
                offset += fields[column]
            lines.append(f"%memory{number} = alloca [{stride * memory.length} x i8], align {alignment}")
        self.allocations = "\n".join(lines)
