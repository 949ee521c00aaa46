"""Writes a scheduled graph as an LLVM function on vectors."""

import struct
from collections.abc import Sequence

from jaxrl.compiler import stack
from jaxrl.compiler.graph import BOOL, FLOAT, INT, Graph, Node
from jaxrl.compiler.schedule import Block

_ELEMENTS = {FLOAT: "float", INT: "i32", BOOL: "i1"}
_ARITHMETIC = ("add", "sub", "mul", "div", "rem", "neg")
_INSTRUCTIONS = {
    FLOAT: {"eq": "fcmp oeq", "ne": "fcmp une", "lt": "fcmp olt", "le": "fcmp ole"},
    INT: {
        **{op: op for op in ("add", "sub", "mul", "and", "or", "xor")},
        **{"eq": "icmp eq", "ne": "icmp ne", "lt": "icmp slt", "le": "icmp sle"},
    },
    BOOL: {
        **{"and": "and", "or": "or", "xor": "xor", "max": "or", "min": "and"},
        **{"eq": "icmp eq", "ne": "icmp ne", "lt": "icmp ult", "le": "icmp ule"},
    },
}
# Any other float operation is the intrinsic of its own name. Where the CPU has no instruction for one, LLVM calls the C
# library for each lane.
_INTRINSICS = {
    FLOAT: {"abs": "fabs", "max": "maximum", "min": "minimum", "rint": "roundeven"},
    INT: {"max": "smax", "min": "smin"},
}


def emit(graph: Graph, program: Block, outputs: Sequence[int], width: int, fast_math: bool = False) -> str:
    """Writes the function `@kernel(ptr inputs, ptr outputs)`. Both are arrays of slots of `width` 32-bit lanes."""
    writer = _Writer(graph, width, fast_math)
    writer.block(program)
    for slot, value in enumerate(outputs):
        stored = writer.typed(value)
        if graph.kind(value) == BOOL:
            stored = f"{writer.types[INT]} {writer.temporary(f'zext {stored} to {writer.types[INT]}')}"
        writer.lines.append(f"store {stored}, ptr {writer.slot('%outputs', slot)}")
    attributes = f'noinline nounwind {stack.ATTRIBUTE} "min-legal-vector-width"="{32 * width}"'
    header = f"define internal void @kernel(ptr noalias %inputs, ptr noalias %outputs) {attributes} {{"
    return "\n".join([*sorted(writer.declarations), header, stack.MEASURING_ENTRY, *writer.lines, "ret void", "}", ""])


class _Writer:
    def __init__(self, graph: Graph, width: int, fast_math: bool) -> None:
        self.graph, self.width = graph, width
        # Fused multiply-adds, and no care for the sign of zero. `nnan` makes physics about 15% faster with AVX-512.
        self.flags = "contract nsz nnan" if fast_math else "contract nsz"
        self.types = {kind: f"<{width} x {element}>" for kind, element in _ELEMENTS.items()}
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.label = "start"

    def name(self, value: int) -> str:
        node = self.graph.nodes[value]
        if node.op == "const":
            number = self.graph.constants[value]
            text = f"0x{struct.pack('>d', number).hex()}" if node.kind == FLOAT else int(number)
            return f"splat ({_ELEMENTS[node.kind]} {text})"
        if node.op == "exit":  # A loop is left from its head, where the carries hold their last values.
            number, position = node.detail
            value = self.graph.loops[number].carries[position]
        return f"%v{value}"

    def typed(self, value: int) -> str:
        return f"{self.types[self.graph.kind(value)]} {self.name(value)}"

    def temporary(self, instruction: str) -> str:
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def slot(self, base: str, slot: int) -> str:
        return self.temporary(f"getelementptr {self.types[INT]}, ptr {base}, i64 {slot}")

    def block(self, block: Block) -> None:
        for item in block.items:
            if isinstance(item, Block):
                self._loop(item)
            else:
                instruction = self._instruction(self.graph.nodes[item])
                self.lines.append(f"%v{item} = {instruction}")

    def _loop(self, block: Block) -> None:
        assert block.loop is not None
        loop, head, before = self.graph.loops[block.loop], f"loop{block.loop}", self.label
        self.lines += [f"br label %{head}", f"{head}:"]
        for position in block.positions:
            carry, first, following = loop.carries[position], loop.first[position], loop.following[position]
            sources = f"[{self.name(first)}, %{before}], [{self.name(following)}, %{head}.again]"
            self.lines.append(f"{self.name(carry)} = phi {self.types[self.graph.kind(carry)]} {sources}")
        lanes = self.temporary(f"bitcast {self.typed(loop.carries[0])} to i{self.width}")
        any_lane = self.temporary(f"icmp ne i{self.width} {lanes}, 0")
        self.lines += [f"br i1 {any_lane}, label %{head}.body, label %{head}.done", f"{head}.body:"]
        self.label = f"{head}.body"
        self.block(block)
        self.lines += [f"br label %{head}.again", f"{head}.again:", f"br label %{head}", f"{head}.done:"]
        self.label = f"{head}.done"

    def _instruction(self, node: Node) -> str:
        op, ints = node.op, self.types[INT]
        if op == "input":
            load = f"load {self.types[FLOAT if node.kind == FLOAT else INT]}, ptr {self.slot('%inputs', node.detail)}"
            return f"icmp ne {ints} {self.temporary(load)}, zeroinitializer" if node.kind == BOOL else load
        kind, first = self.graph.kind(node.args[0]), self.typed(node.args[0])
        if op == "select":
            return f"select {', '.join(map(self.typed, node.args))}"
        if kind == FLOAT and op in _ARITHMETIC:
            return ", ".join([f"f{op} {self.flags} {first}", *map(self.name, node.args[1:])])
        if op in _INSTRUCTIONS[kind]:
            return ", ".join([f"{_INSTRUCTIONS[kind][op]} {first}", *map(self.name, node.args[1:])])
        if op == "not":
            return f"xor {first}, splat ({_ELEMENTS[kind]} -1)"
        if op == "to_float":
            return f"sitofp {first} to {self.types[FLOAT]}"
        if op == "to_int":
            return self._intrinsic(f"fptosi.sat.v{self.width}i32", node)
        if kind == FLOAT or op in _INTRINSICS[INT]:
            return self._intrinsic(_INTRINSICS[kind].get(op, op), node)
        negated = f"sub {ints} zeroinitializer, {self.name(node.args[0])}"
        if op == "neg":
            return negated
        if op == "abs":
            negative = self.temporary(f"icmp slt {first}, zeroinitializer")
            return f"select {self.types[BOOL]} {negative}, {ints} {self.temporary(negated)}, {first}"
        return self._integer_division(node)

    def _intrinsic(self, name: str, node: Node) -> str:
        kind = self.graph.kind(node.args[0])
        function = f"{self.types[node.kind]} @llvm.{name}.v{self.width}{'f32' if kind == FLOAT else 'i32'}"
        self.declarations.add(f"declare {function}({', '.join([self.types[kind]] * len(node.args))})")
        return f"call {function}({', '.join(map(self.typed, node.args))})"

    def _integer_division(self, node: Node) -> str:
        """Writes a division that cannot trap. x86 does on x / 0 and −2³¹ / −1, and one lane would end the process."""
        ints, mask, longs = self.types[INT], self.types[BOOL], f"<{self.width} x i64>"
        dividend, divisor = map(self.typed, node.args)
        by_zero = self.temporary(f"icmp eq {divisor}, zeroinitializer")
        safe = self.temporary(f"select {mask} {by_zero}, {ints} splat (i32 1), {divisor}")
        wide = [self.temporary(f"sext {operand} to {longs}") for operand in (dividend, f"{ints} {safe}")]
        result = self.temporary(f"trunc {longs} {self.temporary(f's{node.op} {longs} {wide[0]}, {wide[1]}')} to {ints}")
        return f"select {mask} {by_zero}, {f'{ints} splat (i32 -1)' if node.op == 'div' else dividend}, {ints} {result}"
