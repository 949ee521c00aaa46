"""Writes a scheduled graph as an LLVM function on vectors."""

import struct
from collections.abc import Sequence

import numpy as np

from jaxrl.compiler import stack
from jaxrl.compiler.graph import BITCASTS, BOOL, FLAG, FLOAT, INDEX, INT, UINT, Graph, Node, Unsupported
from jaxrl.compiler.layout import Layout
from jaxrl.compiler.schedule import Block

_SUFFIXES = {"float": "f32", "double": "f64", "i32": "i32"}
_ARITHMETIC = ("add", "sub", "mul", "div", "rem", "neg")
_INSTRUCTIONS = {
    FLOAT: {"eq": "fcmp oeq", "ne": "fcmp une", "lt": "fcmp olt", "le": "fcmp ole"},
    INT: {
        **{op: op for op in ("add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr")},
        **{"eq": "icmp eq", "ne": "icmp ne", "lt": "icmp slt", "le": "icmp sle"},
    },
    BOOL: {
        **{"and": "and", "or": "or", "xor": "xor", "max": "or", "min": "and"},
        **{"eq": "icmp eq", "ne": "icmp ne", "lt": "icmp ult", "le": "icmp ule"},
    },
}
_INSTRUCTIONS |= {INDEX: _INSTRUCTIONS[INT], FLAG: _INSTRUCTIONS[BOOL]}
_INSTRUCTIONS[UINT] = _INSTRUCTIONS[INT] | {"lt": "icmp ult", "le": "icmp ule"}
# Any other float operation is the intrinsic of its own name. Where the CPU has no instruction for one, LLVM calls the C
# library for each lane.
_INTRINSICS = {
    FLOAT: {"abs": "fabs", "max": "maximum", "min": "minimum", "rint": "roundeven"},
    **{kind: {"max": "smax", "min": "smin"} for kind in (INT, INDEX)},
    UINT: {"max": "umax", "min": "umin"},
}


def emit(graph: Graph, program: Block, outputs: Sequence[int], width: int, fast_math: bool = False) -> str:
    """Writes the function `@kernel(ptr inputs, ptr outputs)`. Both are arrays of slots of `width` 32-bit lanes."""
    writer = _Writer(graph, width, fast_math, Layout(graph, program, width))
    writer.block(program)
    for slot, value in enumerate(outputs):
        writer.output(slot, value)
    bits = 8 * graph.dtype(FLOAT).itemsize * width
    attributes = f'noinline nounwind {stack.ATTRIBUTE} "min-legal-vector-width"="{bits}"'
    header = f"define internal void @kernel(ptr noalias %inputs, ptr noalias %outputs) {attributes} {{"
    entry = stack.measuring_entry(writer.layout.allocations)
    return "\n".join([*sorted(writer.declarations), header, entry, *writer.lines, "ret void", "}", ""])


class _Writer:
    def __init__(self, graph: Graph, width: int, fast_math: bool, layout: Layout) -> None:
        self.graph, self.width, self.layout = graph, width, layout
        # Fused multiply-adds, and no care for the sign of zero. `nnan` makes physics about 15% faster with AVX-512.
        self.flags = "contract nsz nnan" if fast_math else "contract nsz"
        self.elements = {FLOAT: "double" if graph.double else "float", INT: "i32", UINT: "i32", BOOL: "i1"}
        self.types = {kind: f"<{width} x {element}>" for kind, element in self.elements.items()}
        self.types |= {INDEX: "i64", FLAG: "i1"}
        self.wide = f"<{width} x {'i64' if graph.double else 'i32'}>"
        """The type of a mask in memory, whose lanes are as wide as a float's."""
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.tables: set[int] = set()
        self.label = "start"
        self.masks: dict[int, str] = {}
        """The names of the masks that the current basic block has as bits."""
        self.loops: list[str] = []

    def name(self, value: int) -> str:
        node = self.graph.nodes[value]
        if node.op == "const":
            number = self.graph.constants[value]
            text = _float(number) if node.kind == FLOAT else str(int(number))
            return f"splat ({self.elements[node.kind]} {text})" if node.kind in self.elements else text
        if node.kind != BOOL:
            return f"%v{value}"
        if value not in self.masks:
            self.masks[value] = self._narrowed(f"%wide{value}") if self._widens_masks else f"%v{value}"
        return self.masks[value]

    @property
    def _widens_masks(self) -> bool:
        """Without AVX-512's mask registers, LLVM packs and unpacks any vector of bits that outlives a basic block."""
        return self.width * self.graph.dtype(FLOAT).itemsize != 64

    def _narrowed(self, wide: str) -> str:
        return self.temporary(f"icmp slt {self.wide} {wide}, zeroinitializer")

    def typed(self, value: int) -> str:
        return f"{self.types[self.graph.kind(value)]} {self.name(value)}"

    def temporary(self, instruction: str) -> str:
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def slot(self, base: str, slot: int) -> str:
        return self.temporary(f"getelementptr {self.types[INT]}, ptr {base}, i64 {slot}")

    def output(self, slot: int, value: int) -> None:
        stored, kind = self.typed(value), self.graph.kind(value)
        if kind == BOOL:
            stored = f"{self.types[INT]} {self.temporary(f'zext {stored} to {self.types[INT]}')}"
        if kind == FLOAT and self.graph.double:
            stored = f"<{self.width} x float> {self.temporary(f'fptrunc {stored} to <{self.width} x float>')}"
        self.lines.append(f"store {stored}, ptr {self.slot('%outputs', slot)}")

    def block(self, block: Block) -> None:
        for item in block.items:
            if isinstance(item, Block):
                {"branch": self._branch, "count": self._count, "loop": self._loop}[item.region.kind](item)
                continue
            node = self.graph.nodes[item]
            if node.op in ("store", "call", "leave"):
                {"store": self._store, "call": self._call, "leave": self._leave}[node.op](node)
                continue
            instruction = self._instruction(node)
            self.lines.append(f"%v{item} = {instruction}")
            if node.kind == BOOL and self._widens_masks:
                self.masks[item] = f"%v{item}"
                self.lines.append(f"%wide{item} = sext {self.types[BOOL]} %v{item} to {self.wide}")

    def _begin(self, label: str, after: str) -> None:
        self.lines += [after, f"{label}:"]
        self.label, self.masks = label, {}

    def _branch(self, block: Block) -> None:
        name, (flag,) = f"branch{block.region.end}", block.region.args
        self._begin(name, after=f"br {self.typed(flag)}, label %{name}, label %{name}.done")
        self.block(block)
        self._begin(f"{name}.done", after=f"br label %{name}.done")

    def _count(self, block: Block) -> None:
        name, before, (start, stop) = f"count{block.region.end}", self.label, map(self.name, block.region.args)
        runs = self.temporary(f"icmp slt i64 {start}, {stop}")
        self._begin(name, after=f"br i1 {runs}, label %{name}, label %{name}.done")
        self.lines.append(f"%{name}.at = phi i64 [{start}, %{before}], [%{name}.next, %{name}.again]")
        self.loops.append(name)
        self.block(block)
        self.loops.pop()
        self._begin(f"{name}.again", after=f"br label %{name}.again")
        self.lines.append(f"%{name}.next = add nsw i64 %{name}.at, 1")
        more = self.temporary(f"icmp slt i64 %{name}.next, {stop}")
        self._begin(f"{name}.done", after=f"br i1 {more}, label %{name}, label %{name}.done")

    def _loop(self, block: Block) -> None:
        name = f"loop{block.region.end}"
        self._begin(name, after=f"br label %{name}")
        self.loops.append(name)
        self.block(block)
        self.loops.pop()
        self._begin(f"{name}.done", after=f"br label %{name}")

    def _leave(self, node: Node) -> None:
        stay = f"stay{len(self.lines)}"
        self._begin(stay, after=f"br {self.typed(node.args[0])}, label %{self.loops[-1]}.done, label %{stay}")

    def _address(self, node: Node) -> str:
        place, index = self.layout.places[node.detail], self.typed(node.args[0])
        record = self.temporary(f"getelementptr inbounds [{place.stride} x i8], ptr {place.memory}, {index}")
        return self.temporary(f"getelementptr inbounds i8, ptr {record}, i64 {place.offset}")

    def _store(self, node: Node) -> None:
        stored = self.typed(node.args[1])
        if node.kind == BOOL:
            stored = f"{self.wide} {self.temporary(f'sext {stored} to {self.wide}')}"
        self.lines.append(f"store {stored}, ptr {self._address(node)}")

    def _call(self, node: Node) -> None:
        call = node.detail
        self.declarations.add(call.definition.replace("{width}", str(self.width)))
        memories = [f"ptr {self.layout.places[column].memory}" for column in (*call.reads, *call.writes)]
        self.lines.append(f"call void @{call.name}({', '.join([*memories, *map(self.typed, node.args)])})")

    def _lookup(self, node: Node) -> str:
        numbers, name, (index,) = self.graph.tables[node.detail], f"@table{node.detail}", node.args
        element = self.elements[FLOAT if node.kind == FLOAT else INT]
        if node.detail not in self.tables:
            self.tables.add(node.detail)
            text = "\\" + numbers.tobytes().hex("\\")
            self.declarations.add(f'{name} = private constant [{numbers.nbytes} x i8] c"{text}", align 8')
        if self.graph.kind(index) == INDEX:
            address = self.temporary(f"getelementptr inbounds {element}, ptr {name}, {self.typed(index)}")
            entry = self.temporary(f"load {element}, ptr {address}")
            return f"sext i32 {entry} to i64" if node.kind == INDEX else self._splat(node.kind, entry)
        ints, vector = self.types[INT], self.types[node.kind]
        clamped = self.name(index)
        for bound, limit in (("smax", 0), ("smin", len(numbers) - 1)):
            function = f"{ints} @llvm.{bound}.v{self.width}i32"
            self.declarations.add(f"declare {function}({ints}, {ints})")
            clamped = self.temporary(f"call {function}({ints} {clamped}, {ints} splat (i32 {limit}))")
        addresses = self.temporary(f"getelementptr inbounds {element}, ptr {name}, {ints} {clamped}")
        everywhere = f"{self.types[BOOL]} splat (i1 1), {vector} poison"
        function = f"{vector} @llvm.masked.gather.{self._suffix(node.kind)}.v{self.width}p0"
        self.declarations.add(f"declare {function}(<{self.width} x ptr>, i32, {self.types[BOOL]}, {vector})")
        return f"call {function}(<{self.width} x ptr> {addresses}, i32 4, {everywhere})"

    def _splat(self, kind: str, scalar: str) -> str:
        vector = self.types[kind]
        first = self.temporary(f"insertelement {vector} poison, {self.elements[kind]} {scalar}, i64 0")
        return f"shufflevector {vector} {first}, {vector} poison, {self.types[INT]} zeroinitializer"

    def _input(self, node: Node) -> str:
        stored = f"<{self.width} x {'float' if node.kind == FLOAT else 'i32'}>"
        load = f"load {stored}, ptr {self.slot('%inputs', node.detail)}"
        if node.kind == BOOL:
            return f"icmp ne {stored} {self.temporary(load)}, zeroinitializer"
        if node.kind == FLOAT and self.graph.double:
            return f"fpext {stored} {self.temporary(load)} to {self.types[FLOAT]}"
        return load

    def _instruction(self, node: Node) -> str:
        if node.op == "input":
            return self._input(node)
        if node.op == "lookup":
            return self._lookup(node)
        if node.op == "counter":
            return f"add i64 %{self.loops[-1]}.at, 0"
        if node.op == "load" and node.kind == BOOL:
            wide = self.temporary(f"load {self.wide}, ptr {self._address(node)}")
            return f"icmp slt {self.wide} {wide}, zeroinitializer"
        if node.op == "load":
            return f"load {self.types[node.kind]}, ptr {self._address(node)}"
        return self._operation(node)

    def _operation(self, node: Node) -> str:
        op, kind, first = node.op, self.graph.kind(node.args[0]), self.typed(node.args[0])
        if op == "select":
            return f"select {', '.join(map(self.typed, node.args))}"
        if kind == FLOAT and op in _ARITHMETIC:
            return ", ".join([f"f{op} {self.flags} {first}", *map(self.name, node.args[1:])])
        if op in _INSTRUCTIONS[kind]:
            return ", ".join([f"{_INSTRUCTIONS[kind][op]} {first}", *map(self.name, node.args[1:])])
        if op == "any":
            return f"icmp ne i{self.width} {self.temporary(f'bitcast {first} to i{self.width}')}, 0"
        if op == "spread":
            scalar = self.temporary(f"trunc {first} to i32") if kind == INDEX else self.name(node.args[0])
            return self._splat(node.kind, scalar)
        if op == "not":
            return f"xor {first}, " + (f"splat ({self.elements[kind]} -1)" if kind in self.elements else "-1")
        if op == "to_float":
            return f"{'u' if kind == UINT else 's'}itofp {first} to {self.types[FLOAT]}"
        if op in ("to_int", "to_uint"):
            return self._to_integer(first, node.kind)
        if op in BITCASTS.values():
            return self._bitcast(first, kind, node.kind)
        if kind == FLOAT or op in _INTRINSICS[kind]:
            return self._intrinsic(_INTRINSICS[kind].get(op, op), node)
        negated = f"sub {self.types[kind]} zeroinitializer, {self.name(node.args[0])}"
        if op == "neg":
            return negated
        if kind == INDEX:
            raise Unsupported(f"`{op}` of an index")
        if op == "abs":
            negative = self.temporary(f"icmp slt {first}, zeroinitializer")
            return f"select {self.types[BOOL]} {negative}, {self.types[INT]} {self.temporary(negated)}, {first}"
        return self._integer_division(node)

    def _bitcast(self, value: str, old: str, new: str) -> str:
        """Writes a change of kind that keeps the bits, which for a float are those that it has as a float32."""
        floats = f"<{self.width} x float>"
        if self.graph.double and old == FLOAT:
            value = f"{floats} {self.temporary(f'fptrunc {value} to {floats}')}"
        if self.graph.double and new == FLOAT:
            return f"fpext {floats} {self.temporary(f'bitcast {value} to {floats}')} to {self.types[FLOAT]}"
        return f"bitcast {value} to {self.types[new]}"

    def _to_integer(self, number: str, kind: str) -> str:
        """Writes a conversion that saturates. LLVM's own intrinsic for that takes one lane at a time."""
        ints, element, least, most = self.types[INT], self.elements[FLOAT], np.iinfo(kind).min, np.iinfo(kind).max
        convert = "fptoui" if kind == UINT else "fptosi"
        result = f"freeze {ints} {self.temporary(f'{convert} {number} to {ints}')}"
        for test, bound, limit in (("oge", most + 1, most), ("ole", least, least), ("uno", 0, 0)):
            beyond = self.temporary(f"fcmp {test} {number}, splat ({element} {_float(bound)})")
            result = f"select {self.types[BOOL]} {beyond}, {ints} splat (i32 {limit}), {ints} {self.temporary(result)}"
        return result

    def _suffix(self, kind: str) -> str:
        if kind == INDEX:
            return "i64"
        return f"v{self.width}{_SUFFIXES[self.elements[kind]]}"

    def _intrinsic(self, name: str, node: Node) -> str:
        kind = self.graph.kind(node.args[0])
        function = f"{self.types[node.kind]} @llvm.{name}.{self._suffix(kind)}"
        self.declarations.add(f"declare {function}({', '.join([self.types[kind]] * len(node.args))})")
        return f"call {function}({', '.join(map(self.typed, node.args))})"

    def _integer_division(self, node: Node) -> str:
        """Divides in float64, which is exact here. x86 divides integers lane by lane, and traps on x / 0."""
        ints, mask = self.types[INT], self.types[BOOL]
        longs, doubles = f"<{self.width} x i64>", f"<{self.width} x double>"
        dividend, divisor = map(self.typed, node.args)
        by_zero = self.temporary(f"icmp eq {divisor}, zeroinitializer")
        safe = self.temporary(f"select {mask} {by_zero}, {ints} splat (i32 1), {divisor}")
        convert = "uitofp" if node.kind == UINT else "sitofp"
        wide = [self.temporary(f"{convert} {operand} to {doubles}") for operand in (dividend, f"{ints} {safe}")]
        quotient = self.temporary(f"fdiv {doubles} {wide[0]}, {wide[1]}")
        result = self.temporary(f"trunc {longs} {self.temporary(f'fptosi {doubles} {quotient} to {longs}')} to {ints}")
        if node.op == "rem":
            result = self.temporary(f"sub {dividend}, {self.temporary(f'mul {ints} {result}, {safe}')}")
        return f"select {mask} {by_zero}, {f'{ints} splat (i32 -1)' if node.op == 'div' else dividend}, {ints} {result}"


def _float(number: float) -> str:
    return f"0x{struct.pack('>d', number).hex()}"
