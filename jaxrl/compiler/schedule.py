"""Orders a graph into a program: only what the outputs need, and each value in the outermost loop that can hold it."""

import dataclasses
from collections.abc import Sequence

from jaxrl.compiler.graph import Graph


@dataclasses.dataclass
class Block:
    """Values and inner loops, in the order in which to run them."""

    loop: int | None
    """The loop whose body this is, or None for the whole program."""
    positions: list[int] = dataclasses.field(default_factory=list)
    """Which of the loop's carries are needed."""
    items: list["int | Block"] = dataclasses.field(default_factory=list)


def schedule(graph: Graph, outputs: Sequence[int]) -> Block:
    live = _live(graph, outputs)
    # Bit n is set where a value varies with loop n. Inner loops are numbered later, so the highest bit is its home.
    varies: dict[int, int] = {}
    blocks = [Block(None), *(Block(number) for number in range(len(graph.loops)))]
    loop_varies: dict[int, int] = {}
    for value in sorted(live):
        node = graph.nodes[value]
        if node.op == "carry":
            number, position = node.detail
            varies[value] = 1 << number
            blocks[number + 1].positions.append(position)
        elif node.op == "exit":
            number, _ = node.detail
            if number not in loop_varies:
                loop, bits = graph.loops[number], 0
                for position in blocks[number + 1].positions:
                    bits |= varies[loop.first[position]] | varies[loop.following[position]]
                loop_varies[number] = bits & ~(1 << number)
                blocks[loop_varies[number].bit_length()].items.append(blocks[number + 1])
            varies[value] = loop_varies[number]
        else:
            varies[value] = 0
            for arg in node.args:
                varies[value] |= varies[arg]
            if node.op != "const":
                blocks[varies[value].bit_length()].items.append(value)
    return blocks[0]


def cost(graph: Graph, block: Block) -> int:
    """Estimates how many operations one run of `block` takes."""
    trips = 1 if block.loop is None else graph.loops[block.loop].trips
    return trips * sum(cost(graph, item) if isinstance(item, Block) else 1 for item in block.items)


def _live(graph: Graph, outputs: Sequence[int]) -> set[int]:
    live: set[int] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value in live:
            continue
        live.add(value)
        node = graph.nodes[value]
        pending += node.args
        if node.op in ("carry", "exit"):
            number, position = node.detail
            loop = graph.loops[number]
            pending += [loop.carries[0], loop.carries[position], loop.first[position], loop.following[position]]
    return live
