"""Products of matrices, as LLVM IR: `@name(left, right, offset, result)` adds the row `offset` to each of left @ right.

A tile of the result keeps its sums in registers. Each sum runs in the order of its terms, whatever the tiles.
"""

from typing import NamedTuple

from jaxrl.kernels.loops import element, function, split, tiles

DEPTH = 32
"""How many terms of a sum `sparse` takes at a time, which is the number of bits in its masks."""
_POINTERS = "left right offset result"
_DENSE_TILE = {16: (24, 64), 8: (12, 16), 4: (12, 8)}
"""For each vector width, the registers that a dense tile has for its sums, and its most columns."""
_SPARSE_TILE = {16: (256, 208), 8: (256, 96), 4: (256, 48)}
"""For each vector width, the most rows and columns of a sparse tile. One row's sums must fit the registers."""
SPARSE_SCRATCH = max(4 * (DEPTH + rows) * columns for rows, columns in _SPARSE_TILE.values())
"""The most bytes of stack that `sparse` takes, for its panel and its partial sums."""


class _Strip(NamedTuple):
    """One row of a tile, as several vectors. In their names `~` stands for the number."""

    lanes: int
    span: int

    @classmethod
    def of(cls, columns: int, most: int, width: int) -> "_Strip":
        return cls(min(width, columns), split(columns, most, min(width, columns))[1])

    @property
    def type(self) -> str:
        return f"<{self.lanes} x float>"

    def each(self, *lines: str) -> str:
        return _repeat("~", self.span // self.lanes, *lines)

    def load(self, name: str, base: str) -> str:
        place = element(f"{name}~.at", base, self.lanes, "~", 0)
        return self.each(place, f"%{name}~ = load {self.type}, ptr %{name}~.at, align 4")

    def store(self, name: str, base: str) -> str:
        place = element(f"{name}~.to", base, self.lanes, "~", 0)
        return self.each(place, f"store {self.type} %{name}~, ptr %{name}~.to, align 4")

    def add_scaled(self, sums: str, factor: str) -> str:
        """Sets `%next_sums` to `%sums` plus `%terms` times the number at `%factor.at`."""
        add = self.each(
            f"%part_{sums}~ = fmul contract {self.type} %{factor}.all, %terms~",
            f"%next_{sums}~ = fadd contract {self.type} %part_{sums}~, %{sums}~",
        )
        return f"""
  %{factor} = load <1 x float>, ptr %{factor}.at, align 4
  %{factor}.all = shufflevector <1 x float> %{factor}, <1 x float> poison, <{self.lanes} x i32> zeroinitializer
  {add}"""


def _repeat(mark: str, count: int, *lines: str) -> str:
    return "\n".join(line.replace(mark, str(index)) for index in range(count) for line in lines)


def dense(name: str, rows: int, inner: int, columns: int, width: int, transposed: bool = False) -> str:
    """Writes the plain product. With `transposed`, the left matrix is stored as [inner, rows]."""
    registers, most_columns = _DENSE_TILE[width]
    strip = _Strip.of(columns, most_columns, width)
    height = split(rows, min(registers * strip.lanes // strip.span, 8))[1]

    def in_left(name: str, base: str, row: str, term: str) -> str:
        return element(name, base, rows, term, row) if transposed else element(name, base, inner, row, term)

    tile = f"""
  {in_left("factors", "left", "%row", "0")}
  {element("final", "result", columns, "%row", "%column")}
  br label %each_term
each_term:
  %term = phi i64 [0, %row.each], [%next_term, %each_term]
  {_repeat("#", height, strip.each(f"%sum#.~ = phi {strip.type} [%first~, %row.each], [%next_sum#.~, %each_term]"))}
  {element("line", "right", columns, "%term", "%column")}
  {strip.load("terms", "line")}
  {_repeat("#", height, in_left("factor#.at", "factors", "#", "%term"), strip.add_scaled("sum#.", "factor#"))}
  %next_term = add i64 %term, 1
  %more_terms = icmp slt i64 %next_term, {inner}
  br i1 %more_terms, label %each_term, label %summed
summed:
  {_repeat("#", height, element("to#", "final", columns, "#", 0), strip.store("next_sum#.", "to#"))}"""
    down = [element("start", "offset", columns, 0, "%column"), strip.load("first", "start")]
    down += [tiles("row", rows, height, tile)]
    return function(name, _POINTERS, width, tiles("column", columns, strip.span, "\n".join(down)))


def sparse(name: str, rows: int, inner: int, columns: int, width: int) -> str:
    """Skips the zeros of the left matrix, which so hide an infinity or a NaN on the right. `inner` ≥ `DEPTH`.

    For each `DEPTH` rows of the right matrix, a tile copies its columns to a panel that fits the first-level cache.
    Each row on the left then gives a bit mask of its non-zeros, and each bit adds one scaled row of the panel.
    """
    most_rows, most_columns = _SPARSE_TILE[width]
    height, strip = split(rows, most_rows)[1], _Strip.of(columns, most_columns, width)
    copy = f"""
  %right_row = add i64 %start, %copy
  {element("from", "right", columns, "%right_row", "%column")}
  {element("to", "panel", strip.span, "%copy", 0)}
  {strip.load("copied", "from")}
  {strip.store("copied", "to")}"""
    merged = f"phi {strip.type} [%before~, %line.each], [%next_sum~, %each_bit]"
    line = f"""
  %left_row = add i64 %row, %line
  {element("factors", "left", inner, "%left_row", "%start")}
  %all_factors = load <{DEPTH} x float>, ptr %factors, align 4
  %flags = fcmp une <{DEPTH} x float> %all_factors, zeroinitializer
  %bits = bitcast <{DEPTH} x i1> %flags to i{DEPTH}
  %wide_bits = zext i{DEPTH} %bits to i64
  %first_mask = and i64 %wide_bits, %fresh
  {element("kept", "partial", strip.span, "%line", 0)}
  %source = select i1 %is_first, ptr %first, ptr %kept
  {strip.load("before", "source")}
  %any = icmp ne i64 %first_mask, 0
  br i1 %any, label %each_bit, label %summed
each_bit:
  %mask = phi i64 [%first_mask, %line.each], [%next_mask, %each_bit]
  {strip.each(f"%sum~ = {merged}")}
  %bit = call i64 @llvm.cttz.i64(i64 %mask, i1 true)
  {element("factor.at", "factors", inner, 0, "%bit")}
  {element("picked", "panel", strip.span, "%bit", 0)}
  {strip.load("terms", "picked")}
  {strip.add_scaled("sum", "factor")}
  %below = sub i64 %mask, 1
  %next_mask = and i64 %mask, %below
  %more_bits = icmp ne i64 %next_mask, 0
  br i1 %more_bits, label %each_bit, label %summed
summed:
  {strip.each(f"%after~ = {merged}")}
  {element("final", "result", columns, "%left_row", "%column")}
  %destination = select i1 %is_last, ptr %final, ptr %kept
  {strip.store("after", "destination")}"""
    panel = f"""
  {element("first", "offset", columns, 0, "%column")}
  %is_first = icmp eq i64 %start.wanted, 0
  %is_last = icmp eq i64 %start, {inner - DEPTH}
  %overlap = sub i64 %start.wanted, %start
  %fresh = shl i64 -1, %overlap
  {tiles("copy", DEPTH, 1, copy)}
  {tiles("line", height, 1, line)}"""
    body = f"""
  %panel = alloca [{DEPTH * strip.span} x float], align 64
  %partial = alloca [{height * strip.span} x float], align 64
  {tiles("column", columns, strip.span, tiles("row", rows, height, tiles("start", inner, DEPTH, panel)))}"""
    return function(name, _POINTERS, width, body)
