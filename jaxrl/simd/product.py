"""Products of matrices, as LLVM IR: `@name(left, right, offset, result)` adds the row `offset` to each of left @ right.

A tile of the result keeps its sums in registers. Each sum runs in the order of its terms, whatever the tiles.
"""

from jaxrl.simd.loops import element, function, split, tiles

DEPTH = 64
"""The bits in a mask of `sparse`."""
_POINTERS = "left right offset result"
_DENSE_TILE = {16: (24, 64), 8: (12, 16), 4: (12, 8)}
"""By vector width: the registers for sums, and the most columns."""
_SPARSE_TILE = {16: (256, 128), 8: (256, 96), 4: (256, 64)}
"""By vector width: the most rows and columns. The sums of one row must fit the registers."""


def dense(name: str, rows: int, inner: int, columns: int, width: int, transposed: bool = False) -> str:
    """With `transposed`, the left matrix is stored as [inner, rows]."""
    registers, most_columns = _DENSE_TILE[width]
    span = split(columns, most_columns, min(width, columns))[1]
    height = split(rows, min(registers // -(-span // width), 8))[1]
    vector = f"<{span} x float>"

    def each(*lines: str) -> str:
        """Repeats lines for each row of the tile, with its number for `#`."""
        return "\n".join(line.replace("#", str(index)) for index in range(height) for line in lines)

    def in_left(name: str, base: str, row: str, term: str) -> str:
        return element(name, base, rows, term, row) if transposed else element(name, base, inner, row, term)

    tile = f"""
  {in_left("factors", "left", "%row", "0")}
  {element("final", "result", columns, "%row", "%column")}
  br label %each_term
each_term:
  %term = phi i64 [0, %row.each], [%next_term, %each_term]
  {each(f"%sum# = phi {vector} [%first, %row.each], [%next_sum#, %each_term]")}
  {element("terms.at", "right", columns, "%term", "%column")}
  %terms = load {vector}, ptr %terms.at, align 4
  {each(in_left("factor#.at", "factors", "#", "%term"), _add_scaled("next_sum#", "sum#", "factor#", span))}
  %next_term = add i64 %term, 1
  %more_terms = icmp slt i64 %next_term, {inner}
  br i1 %more_terms, label %each_term, label %summed
summed:
  {each(element("to#", "final", columns, "#", 0), f"store {vector} %next_sum#, ptr %to#, align 4")}"""
    first = f"{element('first.at', 'offset', columns, 0, '%column')}\n%first = load {vector}, ptr %first.at, align 4"
    return function(name, _POINTERS, width, tiles("column", columns, span, first + tiles("row", rows, height, tile)))


def sparse(name: str, rows: int, inner: int, columns: int, width: int) -> str:
    """Skips the zeros of the left matrix, which so hide an infinity or a NaN on the right. `inner` ≥ `DEPTH`.

    For each `DEPTH` rows of the right matrix, a tile copies its columns to a panel that fits the first-level cache.
    Each row on the left then gives a bit mask of its non-zeros, and each bit adds one scaled row of the panel.
    """
    most_rows, most_columns = _SPARSE_TILE[width]
    height, span = split(rows, most_rows)[1], split(columns, most_columns, min(width, columns))[1]
    vector = f"<{span} x float>"
    copy = f"""
  %right_row = add i64 %start, %copy
  {element("from", "right", columns, "%right_row", "%column")}
  {element("to", "panel", span, "%copy", 0)}
  %copied = load {vector}, ptr %from, align 4
  store {vector} %copied, ptr %to, align 4"""
    merged = f"phi {vector} [%before, %line.each], [%next_sum, %each_bit]"
    line = f"""
  %left_row = add i64 %row, %line
  {element("factors", "left", inner, "%left_row", "%start")}
  %all_factors = load <{DEPTH} x float>, ptr %factors, align 4
  %flags = fcmp une <{DEPTH} x float> %all_factors, zeroinitializer
  %bits = bitcast <{DEPTH} x i1> %flags to i64
  %first_mask = and i64 %bits, %fresh
  {element("kept", "partial", span, "%line", 0)}
  %source = select i1 %is_first, ptr %first, ptr %kept
  %before = load {vector}, ptr %source, align 4
  %any = icmp ne i64 %first_mask, 0
  br i1 %any, label %each_bit, label %summed
each_bit:
  %mask = phi i64 [%first_mask, %line.each], [%next_mask, %each_bit]
  %sum = {merged}
  %bit = call i64 @llvm.cttz.i64(i64 %mask, i1 true)
  {element("factor.at", "factors", inner, 0, "%bit")}
  {element("terms.at", "panel", span, "%bit", 0)}
  %terms = load {vector}, ptr %terms.at, align 4
  {_add_scaled("next_sum", "sum", "factor", span)}
  %below = sub i64 %mask, 1
  %next_mask = and i64 %mask, %below
  %more_bits = icmp ne i64 %next_mask, 0
  br i1 %more_bits, label %each_bit, label %summed
summed:
  %after = {merged}
  {element("final", "result", columns, "%left_row", "%column")}
  %destination = select i1 %is_last, ptr %final, ptr %kept
  store {vector} %after, ptr %destination, align 4"""
    panel = f"""
  {element("first", "offset", columns, 0, "%column")}
  %is_first = icmp eq i64 %start.wanted, 0
  %is_last = icmp eq i64 %start, {inner - DEPTH}
  %overlap = sub i64 %start.wanted, %start
  %fresh = shl i64 -1, %overlap
  {tiles("copy", DEPTH, 1, copy)}
  {tiles("line", height, 1, line)}"""
    body = f"""
  %panel = alloca [{DEPTH * span} x float], align 64
  %partial = alloca [{height * span} x float], align 64
  {tiles("column", columns, span, tiles("row", rows, height, tiles("start", inner, DEPTH, panel)))}"""
    return function(name, _POINTERS, width, body)


def _add_scaled(name: str, before: str, factor: str, span: int) -> str:
    """Sets `%name` to `%before` plus `%terms` times the number at `%factor.at`."""
    vector = f"<{span} x float>"
    return f"""
  %{factor} = load <1 x float>, ptr %{factor}.at, align 4
  %{factor}.all = shufflevector <1 x float> %{factor}, <1 x float> poison, <{span} x i32> zeroinitializer
  %{name}.part = fmul contract {vector} %{factor}.all, %terms
  %{name} = fadd contract {vector} %{name}.part, %{before}"""
