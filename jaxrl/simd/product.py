"""A product of float32 matrices that skips the zeros of the left one, as LLVM IR.

A block is a tile of the result. For each `DEPTH` rows of the right matrix, it copies the tile's columns to a panel that
fits the first-level cache. Each row of the left matrix then gives a bit mask of its non-zeros, and each bit adds one
scaled row of the panel to sums that stay in registers. The last tile and the last panel are moved back to end at the
matrix's edge, so no load is partial. Each sum runs in the order of its terms, whatever the tiles and the threads.
"""

import functools

import jax
import jax.numpy as jnp

from jaxrl.simd import handler
from jaxrl.simd.call import Kernel
from jaxrl.simd.target import Target

DEPTH = 64
"""The bits in a mask. The inner size and the columns must both be at least this."""
_MOST_ROWS = 256
_MOST_COLUMNS = {16: 128, 8: 96, 4: 64}
"""By vector width: the sums of one row must fit the registers."""


@functools.cache
def sparse_product(rows: int, inner: int, columns: int, target: Target) -> Kernel:
    """Compiles [rows, inner] @ [inner, columns]. A zero on the left hides an infinity or a NaN on the right."""
    if min(inner, columns) < DEPTH or rows < 1:
        raise ValueError(f"the product of [{rows}, {inner}] and [{inner}, {columns}] is too small for this kernel")
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((rows, inner), (inner, columns), (rows, columns))]
    return Kernel(target.machine_code(_module(rows, inner, columns, target.width)), shapes[:2], shapes[2])


def _split(size: int, most: int, unit: int) -> tuple[int, int]:
    """The fewest equal parts that cover `size`, and their extent: a multiple of `unit`, up to `most` and `size`."""
    count = -(-size // (min(most, size) // unit * unit))
    return count, -(-size // (count * unit)) * unit


def _module(rows: int, inner: int, columns: int, width: int) -> str:
    (down, height), (across, span) = _split(rows, _MOST_ROWS, 1), _split(columns, _MOST_COLUMNS[width], width)
    vector = f"<{width} x float>"

    def each(*lines: str) -> str:
        """Repeats lines for each vector of a row, with its number for `#`."""
        return "\n".join(line.replace("#", str(index)) for index in range(span // width) for line in lines)

    def load(name: str, base: str) -> str:
        return each(
            f"%{name}#.at = getelementptr {vector}, ptr %{base}, i64 #",
            f"%{name}# = load {vector}, ptr %{name}#.at, align 4",
        )

    def store(name: str, base: str) -> str:
        return each(
            f"%{name}#.to = getelementptr {vector}, ptr %{base}, i64 #",
            f"store {vector} %{name}#, ptr %{name}#.to, align 4",
        )

    block = f"""
declare i64 @llvm.smin.i64(i64, i64)

define internal void @block(ptr %frame, i64 %index, i64 %unused) nounwind {{
  {handler.buffer_data("lefts", "args", 0)}
  {handler.buffer_data("rights", "args", 1)}
  {handler.buffer_data("results", "rets", 0)}
  %instance = udiv i64 %index, {down * across}
  %tile = urem i64 %index, {down * across}
  %down = udiv i64 %tile, {across}
  %across = urem i64 %tile, {across}
  %wanted_row = mul i64 %down, {height}
  %wanted_column = mul i64 %across, {span}
  %row = call i64 @llvm.smin.i64(i64 %wanted_row, i64 {rows - height})
  %column = call i64 @llvm.smin.i64(i64 %wanted_column, i64 {columns - span})
  %left = getelementptr [{rows} x [{inner} x float]], ptr %lefts, i64 %instance, i64 %row
  %right = getelementptr [{inner} x [{columns} x float]], ptr %rights, i64 %instance, i64 0, i64 %column
  %result = getelementptr [{rows} x [{columns} x float]], ptr %results, i64 %instance, i64 %row, i64 %column
  call void @tile(ptr %left, ptr %right, ptr %result)
  ret void
}}"""
    merged = f"{vector} [%before#, %each_row], [%next_sum#, %each_bit]"
    add = each(
        f"%next_sum# = call {vector} @llvm.fmuladd.v{width}f32({vector} %spread, {vector} %term#, {vector} %sum#)"
    )
    tile = f"""
declare i64 @llvm.cttz.i64(i64, i1)
declare {vector} @llvm.fmuladd.v{width}f32({vector}, {vector}, {vector})

define internal void @tile(ptr %left, ptr %right, ptr %result) nounwind "min-legal-vector-width"="{32 * width}" {{
entry:
  %panel = alloca [{DEPTH * span} x float], align 64
  %partial = alloca [{height * span} x float], align 64
  %zeros = alloca [{span} x float], align 64
  store <{span} x float> zeroinitializer, ptr %zeros, align 4
  br label %each_panel
each_panel:
  %done = phi i64 [0, %entry], [%next_done, %panel_done]
  %next_done = add i64 %done, {DEPTH}
  %is_first = icmp eq i64 %done, 0
  %is_last = icmp sge i64 %next_done, {inner}
  %start = call i64 @llvm.smin.i64(i64 %done, i64 {inner - DEPTH})
  %overlap = sub i64 %done, %start
  %fresh = shl i64 -1, %overlap
  br label %each_copy
each_copy:
  %copy = phi i64 [0, %each_panel], [%next_copy, %each_copy]
  %right_row = add i64 %start, %copy
  %from = getelementptr [{columns} x float], ptr %right, i64 %right_row
  %to = getelementptr [{span} x float], ptr %panel, i64 %copy
  {load("copied", "from")}
  {store("copied", "to")}
  %next_copy = add i64 %copy, 1
  %more_copies = icmp slt i64 %next_copy, {DEPTH}
  br i1 %more_copies, label %each_copy, label %each_row
each_row:
  %row = phi i64 [0, %each_copy], [%next_row, %row_done]
  %factors = getelementptr [{inner} x float], ptr %left, i64 %row, i64 %start
  %all_factors = load <{DEPTH} x float>, ptr %factors, align 4
  %flags = fcmp une <{DEPTH} x float> %all_factors, zeroinitializer
  %bits = bitcast <{DEPTH} x i1> %flags to i64
  %first_mask = and i64 %bits, %fresh
  %kept = getelementptr [{span} x float], ptr %partial, i64 %row
  %source = select i1 %is_first, ptr %zeros, ptr %kept
  {load("before", "source")}
  %any = icmp ne i64 %first_mask, 0
  br i1 %any, label %each_bit, label %row_done
each_bit:
  %mask = phi i64 [%first_mask, %each_row], [%next_mask, %each_bit]
  {each(f"%sum# = phi {merged}")}
  %bit = call i64 @llvm.cttz.i64(i64 %mask, i1 true)
  %factor.at = getelementptr float, ptr %factors, i64 %bit
  %factor = load <1 x float>, ptr %factor.at, align 4
  %spread = shufflevector <1 x float> %factor, <1 x float> poison, <{width} x i32> zeroinitializer
  %terms = getelementptr [{span} x float], ptr %panel, i64 %bit
  {load("term", "terms")}
  {add}
  %below = sub i64 %mask, 1
  %next_mask = and i64 %mask, %below
  %more_bits = icmp ne i64 %next_mask, 0
  br i1 %more_bits, label %each_bit, label %row_done
row_done:
  {each(f"%after# = phi {merged}")}
  %final = getelementptr [{columns} x float], ptr %result, i64 %row
  %destination = select i1 %is_last, ptr %final, ptr %kept
  {store("after", "destination")}
  %next_row = add i64 %row, 1
  %more_rows = icmp slt i64 %next_row, {height}
  br i1 %more_rows, label %each_row, label %panel_done
panel_done:
  br i1 %is_last, label %end, label %each_panel
end:
  ret void
}}"""
    cost = height * inner * span // width // 4  # With a quarter of the factors left.
    return "\n".join([block, tile, handler.emit_entry(rows * columns, 1, down * across, cost)])
