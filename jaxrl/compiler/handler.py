"""The entry point that XLA calls, as LLVM IR: it feeds a batch through the kernel, a block of lanes at a time.

Buffers are [..., size] arrays of 32-bit elements, with any leading axes. The `crew` shares the blocks among threads.
"""

from collections.abc import Sequence

from jaxrl.compiler import crew, ir, stack, transposing, xla_abi
from jaxrl.compiler.transposing import Source

SYMBOL = "handler"
PLAIN_ENTRY = f"""
define ptr @{SYMBOL}(ptr %frame) nounwind {{
  call i64 @batch(ptr %frame)
  ret ptr null
}}"""
"""The entry point of a kernel that has nothing to `redo`."""

_OPERATIONS_TO_MOVE = 12
"""What it costs to copy one element of every lane's row."""


def emit_batch(
    inputs: Sequence[tuple[int, Source]], output_sizes: Sequence[int], width: int, cost: int, spare: int
) -> str:
    """Writes `@batch` for `@kernel`, one call of which takes `cost` operations. No size may be zero.

    Its stack has `spare` bytes for the functions that it calls. Each input comes as its size and its source.
    """
    moved = sum(size for size, _ in inputs) + sum(output_sizes)
    block, slots = _block(inputs, output_sizes, width), stack.measured_size(4 * width * moved + spare)
    batch = _batch(output_sizes[0], width, 1, cost + _OPERATIONS_TO_MOVE * moved)
    return "\n".join([transposing.declarations(width), block, slots, batch])


def emit_entry(first_output_size: int, blocks: int, cost: int) -> str:
    """Writes an entry point that calls `@block(frame, index, all_rows)`, `blocks` times for each row of the batch.

    `cost` is the operations in one such call. The module must also define `@stack_size()`: see `stack`.
    """
    return _batch(first_output_size, 1, blocks, cost) + PLAIN_ENTRY


def buffer_data(name: str, side: str, index: int) -> str:
    """Sets `%name` to the data of one of the `%frame`'s "args" or "rets"."""
    buffers = ir.load(f"{name}.all", "frame", f"CallFrame.{side}.{side}")
    return "\n".join(
        [buffers, ir.load(f"{name}.one", f"{name}.all", 8 * index), ir.load(name, f"{name}.one", "Buffer.data")]
    )


def _block(inputs: Sequence[tuple[int, Source]], output_sizes: Sequence[int], width: int) -> str:
    slot = f"<{width} x i32>"

    def copies(function: str, side: str, buffers: Sequence[tuple[int, Source]]) -> str:
        lines, start = [buffer_data(f"{side}{index}", side, index) for index in range(len(buffers))], 0
        for index, (size, (run, table, picks)) in enumerate(buffers):
            name, source = f"{side}{index}", f"i64 {run}, i64 {table}, ptr %{side}{picks}"
            rows = f"i64 {size}, i64 %first_row, i64 %last_row"
            lines += [
                f"%{name}.slots = getelementptr {slot}, ptr %{side}, i64 {start}",
                f"call void @{function}{width}(ptr %{name}, ptr %{name}.slots, {rows}, {source})",
            ]
            start += size
        return "\n".join(lines)

    return f"""
define internal void @block(ptr %frame, i64 %index, i64 %rows) nounwind {stack.ATTRIBUTE} {{
  %args = alloca [{sum(size for size, _ in inputs)} x {slot}]
  %rets = alloca [{sum(output_sizes)} x {slot}]
  %first_row = mul i64 %index, {width}
  %last_row = sub i64 %rows, 1
  {copies("to_lanes", "args", inputs)}
  call void @kernel(ptr %args, ptr %rets)
  {copies("from_lanes", "rets", [(size, Source()) for size in output_sizes])}
  ret void
}}"""


def _batch(first_output_size: int, width: int, blocks_per_group: int, cost: int) -> str:
    """Writes `@batch(frame)`, which runs all the blocks and returns the batch's rows, or answers XLA's query."""
    major, minor = xla_abi.version()
    return f"""
{crew.DECLARATION}

define internal i64 @batch(ptr %frame) nounwind {{
entry:
  {ir.load("extension", "frame", "CallFrame.extension_start")}
  %is_query = icmp ne ptr %extension, null
  br i1 %is_query, label %give_version, label %find_shape
give_version:
  {ir.load("metadata", "extension", "Metadata_Extension.metadata")}
  {ir.store(f"i32 {major}", "major", "metadata", "Metadata.api_version.major_version")}
  {ir.store(f"i32 {minor}", "minor", "metadata", "Metadata.api_version.minor_version")}
  ret i64 0
find_shape:
  {ir.load("results", "frame", "CallFrame.rets.rets")}
  {ir.load("result", "results", 0)}
  {ir.load("rank", "result", "Buffer.rank", "i64")}
  {ir.load("dims", "result", "Buffer.dims")}
  br label %each_axis
each_axis:
  %axis = phi i64 [0, %find_shape], [%next_axis, %multiply]
  %elements = phi i64 [1, %find_shape], [%product, %multiply]
  %more_axes = icmp slt i64 %axis, %rank
  br i1 %more_axes, label %multiply, label %run
multiply:
  %extent.at = getelementptr i64, ptr %dims, i64 %axis
  %extent = load i64, ptr %extent.at
  %product = mul i64 %elements, %extent
  %next_axis = add i64 %axis, 1
  br label %each_axis
run:
  %rows = udiv i64 %elements, {first_output_size}
  %padded_rows = add i64 %rows, {width - 1}
  %groups = udiv i64 %padded_rows, {width}
  %blocks = mul i64 %groups, {blocks_per_group}
  %depth = call i64 @stack_size()
  call void @{crew.SYMBOL}(ptr @block, ptr %frame, i64 %blocks, i64 %rows, i64 {cost}, i64 %depth)
  ret i64 %rows
}}"""
