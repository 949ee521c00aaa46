"""The transpose of a matrix, as LLVM IR. It moves a square of vectors at a time, where XLA moves one element."""

from jaxrl.kernels.loops import element, function, tiles


def transpose(name: str, rows: int, columns: int, width: int) -> str:
    """Writes `@name(given, result)`. It transposes a square by interleaving its rows' halves, log₂ times."""
    rounds = min(rows, columns, width).bit_length() - 1
    side = 2**rounds
    vector, half = f"<{side} x float>", side // 2
    lines = [element("from", "given", columns, "%row", "%column"), element("to", "result", rows, "%column", "%row")]
    for index in range(side):
        lines += [element(f"from{index}", "from", columns, index, 0)]
        lines += [f"%v0.{index} = load {vector}, ptr %from{index}, align 4"]
    for done in range(rounds):
        for index in range(side):
            pair = ", ".join(f"{vector} %v{done}.{index // 2 + offset}" for offset in (0, half))
            picks = ", ".join(f"i32 {index % 2 * half + lane // 2 + lane % 2 * side}" for lane in range(side))
            lines += [f"%v{done + 1}.{index} = shufflevector {pair}, <{side} x i32> <{picks}>"]
    for index in range(side):
        lines += [element(f"to{index}", "to", rows, index, 0)]
        lines += [f"store {vector} %v{rounds}.{index}, ptr %to{index}, align 4"]
    squares = tiles("column", columns, side, tiles("row", rows, side, "\n".join(lines)))
    return function(name, "given result", width, squares)
