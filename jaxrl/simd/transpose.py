"""The transpose of a float32 matrix, as LLVM IR. XLA's own moves one element at a time, this a square of vectors."""

import functools

import jax
import jax.numpy as jnp

from jaxrl.simd import handler
from jaxrl.simd.call import Kernel
from jaxrl.simd.target import Target


@functools.cache
def transpose(rows: int, columns: int, target: Target) -> Kernel:
    if min(rows, columns) < target.width:
        raise ValueError(f"a matrix of [{rows}, {columns}] is too small for this kernel")
    given, result = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((rows, columns), (columns, rows)))
    return Kernel(target.machine_code(_module(rows, columns, target.width)), [given], result)


def _square(rows: int, columns: int, width: int) -> str:
    """Interleaving the first half of the vectors with the second, log₂(width) times, transposes them."""
    vector, half, rounds, lines = f"<{width} x float>", width // 2, width.bit_length() - 1, []
    for index in range(width):
        lines += [
            f"%from{index} = getelementptr [{columns} x float], ptr %from, i64 {index}",
            f"%v0.{index} = load {vector}, ptr %from{index}, align 4",
        ]
    for done in range(rounds):
        for index in range(width):
            pair = ", ".join(f"{vector} %v{done}.{index // 2 + offset}" for offset in (0, half))
            picks = ", ".join(f"i32 {index % 2 * half + lane // 2 + lane % 2 * width}" for lane in range(width))
            lines += [f"%v{done + 1}.{index} = shufflevector {pair}, <{width} x i32> <{picks}>"]
    for index in range(width):
        lines += [
            f"%to{index} = getelementptr [{rows} x float], ptr %to, i64 {index}",
            f"store {vector} %v{rounds}.{index}, ptr %to{index}, align 4",
        ]
    return "\n".join(lines)


def _module(rows: int, columns: int, width: int) -> str:
    """A block is a whole matrix. The last square each way is moved back to end at its edge."""
    down, across = -(-rows // width), -(-columns // width)
    return f"""
declare i64 @llvm.smin.i64(i64, i64)

define internal void @block(ptr %frame, i64 %instance, i64 %unused) nounwind "min-legal-vector-width"="{32 * width}" {{
entry:
  {handler.buffer_data("given", "args", 0)}
  {handler.buffer_data("result", "rets", 0)}
  br label %each_square
each_square:
  %square = phi i64 [0, %entry], [%next_square, %each_square]
  %down = urem i64 %square, {down}
  %across = udiv i64 %square, {down}
  %wanted_row = mul i64 %down, {width}
  %wanted_column = mul i64 %across, {width}
  %row = call i64 @llvm.smin.i64(i64 %wanted_row, i64 {rows - width})
  %column = call i64 @llvm.smin.i64(i64 %wanted_column, i64 {columns - width})
  %from = getelementptr [{rows} x [{columns} x float]], ptr %given, i64 %instance, i64 %row, i64 %column
  %to = getelementptr [{columns} x [{rows} x float]], ptr %result, i64 %instance, i64 %column, i64 %row
  {_square(rows, columns, width)}
  %next_square = add i64 %square, 1
  %more_squares = icmp slt i64 %next_square, {down * across}
  br i1 %more_squares, label %each_square, label %done
done:
  ret void
}}
{handler.emit_entry(rows * columns, 1, 1, 6 * rows * columns // width)}"""
