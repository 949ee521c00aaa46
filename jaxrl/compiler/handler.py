"""The entry point that XLA calls, as LLVM IR: it feeds a batch through the kernel, a block of lanes at a time.

Buffers are [..., size] arrays of 32-bit elements, with any leading axes. Blocks are claimed from a shared counter by
the calling thread and by helpers on XLA's own thread pool. The caller never waits for a helper to start, so a busy pool
cannot deadlock it. A late helper finds nothing to claim, and the last one out frees the job.

The caller does wait for blocks that helpers have begun. It spins for about as long as a small block takes, and then
offers its core to other threads, since the helper may be waiting for that very core.
"""

import itertools
from collections.abc import Sequence

from jaxrl.compiler import stack, xla_abi
from jaxrl.compiler.transposing import transposer

SYMBOL = "handler"
PLAIN_ENTRY = f"""
define ptr @{SYMBOL}(ptr %frame) nounwind {{
  call i64 @batch(ptr %frame)
  ret ptr null
}}"""
"""The entry point of a kernel that has nothing to `redo`."""

OPERATIONS_PER_THREAD = 50_000
"""The least work, in vector operations, that pays for waking a thread: some ten microseconds."""

_SPINS = 2000
"""How many times a waiting thread pauses before it gives way, which takes some tens of microseconds."""

# Fields of a job, in bytes.
_CLAIMED, _FINISHED, _OWNERS, _BLOCKS, _ROWS, _FRAME, _JOB_SIZE = range(0, 56, 8)


def emit_batch(input_sizes: Sequence[int], output_sizes: Sequence[int], width: int, cost: int, spare: int) -> str:
    """Writes `@batch` for `@kernel`, one call of which takes `cost` operations. No size may be zero.

    Its stack has `spare` bytes for the functions that it calls.
    """
    copies = [transposer("to_lanes", width), transposer("from_lanes", width)]
    block = _block(input_sizes, output_sizes, width)
    slots = stack.measured_size(4 * width * (sum(input_sizes) + sum(output_sizes)) + spare)
    return "\n".join([*copies, block, slots, _batch_with_workers(output_sizes[0], width, 1, cost)])


def emit_entry(first_output_size: int, blocks: int, cost: int) -> str:
    """Writes an entry point that calls `@block(frame, index, all_rows)`, `blocks` times for each row of the batch.

    `cost` is the operations in one such call. The module must also define `@stack_size()`: see `stack`.
    """
    return _batch_with_workers(first_output_size, 1, blocks, cost) + PLAIN_ENTRY


def _batch_with_workers(first_output_size: int, rows: int, blocks: int, cost: int) -> str:
    api = (_api_function(name, fields) for name, fields in xla_abi.ARGUMENTS.items())
    blocks_per_thread = -(-OPERATIONS_PER_THREAD // max(cost, 1))
    return "\n".join([*api, _workers(), _batch(first_output_size, rows, blocks, blocks_per_thread)])


def buffer_data(name: str, side: str, index: int) -> str:
    """Sets `%name` to the data of one of the `%frame`'s "args" or "rets"."""
    buffers = _load(f"{name}.all", "frame", f"CallFrame.{side}.{side}")
    return "\n".join(
        [buffers, _load(f"{name}.one", f"{name}.all", 8 * index), _load(name, f"{name}.one", "Buffer.data")]
    )


def _address(name: str, base: str, field: str | int) -> str:
    offset = xla_abi.OFFSETS[field] if isinstance(field, str) else field
    return f"%{name}.at = getelementptr i8, ptr %{base}, i64 {offset}"


def _load(name: str, base: str, field: str | int, type_: str = "ptr") -> str:
    return f"{_address(name, base, field)}\n%{name} = load {type_}, ptr %{name}.at"


def _store(value: str, name: str, base: str, field: str | int) -> str:
    return f"{_address(name, base, field)}\nstore {value}, ptr %{name}.at"


def _block(input_sizes: Sequence[int], output_sizes: Sequence[int], width: int) -> str:
    slot = f"<{width} x i32>"

    def copies(function: str, side: str, field: str, sizes: Sequence[int]) -> str:
        lines = [_load(f"{side}.buffers", "frame", field)]
        for index, (size, start) in enumerate(zip(sizes, itertools.accumulate(sizes, initial=0), strict=False)):
            name = f"{side}{index}"
            lines += [
                _load(name, f"{side}.buffers", 8 * index),
                f"%{name}.slots = getelementptr {slot}, ptr %{side}, i64 {start}",
                f"call void @{function}(ptr %{name}, ptr %{name}.slots, i64 {size}, i64 %first_row, i64 %last_row)",
            ]
        return "\n".join(lines)

    return f"""
define internal void @block(ptr %frame, i64 %index, i64 %rows) nounwind {stack.ATTRIBUTE} {{
  %inputs = alloca [{sum(input_sizes)} x {slot}]
  %outputs = alloca [{sum(output_sizes)} x {slot}]
  %first_row = mul i64 %index, {width}
  %last_row = sub i64 %rows, 1
  {copies("to_lanes", "inputs", "CallFrame.args.args", input_sizes)}
  call void @kernel(ptr %inputs, ptr %outputs)
  {copies("from_lanes", "outputs", "CallFrame.rets.rets", output_sizes)}
  ret void
}}"""


def _api_function(name: str, fields: Sequence[str]) -> str:
    """Writes `@name(api, *fields)`, which calls XLA's function of that name and returns whether it succeeded."""
    size = 16 + 8 * len(fields)
    stores = [_store(f"ptr %{field}", field, "args", 16 + 8 * index) for index, field in enumerate(fields)]
    call = """
  %failure = call ptr %function(ptr %args)
  %failed = icmp ne ptr %failure, null
  br i1 %failed, label %clean_up, label %done
clean_up:
  call i1 @Error_Destroy(ptr %api, ptr %failure)
  ret i1 false
done:"""
    return "\n".join(
        [
            f"define internal i1 @{name}(ptr %api, {', '.join(f'ptr %{field}' for field in fields)}) nounwind {{",
            f"%args = alloca [{size} x i8], align 8",
            _store(f"i64 {size}", "size", "args", 0),
            _store("ptr null", "extension", "args", 8),
            *stores,
            _load("function", "api", f"Api.XLA_FFI_{name}"),
            "call void %function(ptr %args)" if name == "Error_Destroy" else call,
            "ret i1 true }",
        ]
    )


def _workers() -> str:
    return f"""
declare ptr @malloc(i64)
declare void @free(ptr)

{stack.on_own_stack("work", "run_blocks")}

define internal void @run_blocks(ptr %job) nounwind {{
entry:
  {_address("claimed", "job", _CLAIMED)}
  {_address("finished", "job", _FINISHED)}
  {_load("blocks", "job", _BLOCKS, "i64")}
  {_load("rows", "job", _ROWS, "i64")}
  {_load("frame", "job", _FRAME)}
  br label %claim
claim:
  %index = atomicrmw add ptr %claimed.at, i64 1 monotonic
  %exists = icmp slt i64 %index, %blocks
  br i1 %exists, label %run, label %done
run:
  call void @block(ptr %frame, i64 %index, i64 %rows)
  atomicrmw add ptr %finished.at, i64 1 release
  br label %claim
done:
  ret void
}}

define internal void @leave(ptr %job) nounwind {{
  {_address("owners", "job", _OWNERS)}
  %owners = atomicrmw sub ptr %owners.at, i64 1 acq_rel
  %last = icmp eq i64 %owners, 1
  br i1 %last, label %release, label %done
release:
  call void @free(ptr %job)
  br label %done
done:
  ret void
}}

define internal void @help(ptr %job) nounwind {{
  call void @work(ptr %job)
  call void @leave(ptr %job)
  ret void
}}"""


def _batch(first_output_size: int, width: int, blocks_per_group: int, blocks_per_thread: int) -> str:
    """Writes `@batch(frame)`, which runs all the blocks and returns the batch's rows, or answers XLA's query."""
    major, minor = xla_abi.version()
    return f"""
define internal i64 @batch(ptr %frame) nounwind {{
entry:
  %pool_size.at = alloca i64
  {_load("extension", "frame", "CallFrame.extension_start")}
  %is_query = icmp ne ptr %extension, null
  br i1 %is_query, label %give_version, label %find_shape
give_version:
  {_load("metadata", "extension", "Metadata_Extension.metadata")}
  {_store(f"i32 {major}", "major", "metadata", "Metadata.api_version.major_version")}
  {_store(f"i32 {minor}", "minor", "metadata", "Metadata.api_version.minor_version")}
  ret i64 0
find_shape:
  {_load("results", "frame", "CallFrame.rets.rets")}
  {_load("result", "results", 0)}
  {_load("rank", "result", "Buffer.rank", "i64")}
  {_load("dims", "result", "Buffer.dims")}
  br label %each_axis
each_axis:
  %axis = phi i64 [0, %find_shape], [%next_axis, %multiply]
  %elements = phi i64 [1, %find_shape], [%product, %multiply]
  %more_axes = icmp slt i64 %axis, %rank
  br i1 %more_axes, label %multiply, label %plan
multiply:
  %extent.at = getelementptr i64, ptr %dims, i64 %axis
  %extent = load i64, ptr %extent.at
  %product = mul i64 %elements, %extent
  %next_axis = add i64 %axis, 1
  br label %each_axis
plan:
  %rows = udiv i64 %elements, {first_output_size}
  %padded_rows = add i64 %rows, {width - 1}
  %groups = udiv i64 %padded_rows, {width}
  %blocks = mul i64 %groups, {blocks_per_group}
  %job = call ptr @malloc(i64 {_JOB_SIZE})
  {_store("i64 0", "claimed", "job", _CLAIMED)}
  {_store("i64 0", "finished", "job", _FINISHED)}
  {_store("i64 1", "owners", "job", _OWNERS)}
  {_store("i64 %blocks", "blocks", "job", _BLOCKS)}
  {_store("i64 %rows", "rows", "job", _ROWS)}
  {_store("ptr %frame", "frame", "job", _FRAME)}
  %worth = udiv i64 %blocks, {blocks_per_thread}
  %worth_helpers = icmp sgt i64 %worth, 1
  br i1 %worth_helpers, label %ask_pool, label %work
ask_pool:
  {_load("api", "frame", "CallFrame.api")}
  {_load("context", "frame", "CallFrame.ctx")}
  store i64 1, ptr %pool_size.at
  call i1 @ThreadPool_NumThreads(ptr %api, ptr %context, ptr %pool_size.at)
  %pool_size = load i64, ptr %pool_size.at
  %pool_is_larger = icmp slt i64 %worth, %pool_size
  %threads = select i1 %pool_is_larger, i64 %worth, i64 %pool_size
  br label %each_helper
each_helper:
  %started = phi i64 [1, %ask_pool], [%next_helper, %start_helper]
  %more_helpers = icmp slt i64 %started, %threads
  br i1 %more_helpers, label %start_helper, label %work
start_helper:
  %next_helper = add i64 %started, 1
  atomicrmw add ptr %owners.at, i64 1 monotonic
  %scheduled = call i1 @ThreadPool_Schedule(ptr %api, ptr %context, ptr @help, ptr %job)
  br i1 %scheduled, label %each_helper, label %refused
refused:
  call void @leave(ptr %job)
  br label %work
work:
  call void @work(ptr %job)
  br label %wait
wait:
  %spins = phi i64 [0, %work], [%next_spin, %spin], [%spins, %give_way]
  %finished = load atomic i64, ptr %finished.at acquire, align 8
  %all_finished = icmp eq i64 %finished, %blocks
  br i1 %all_finished, label %done, label %idle
idle:
  %patient = icmp slt i64 %spins, {_SPINS}
  br i1 %patient, label %spin, label %give_way
spin:
  call void @pause()
  %next_spin = add i64 %spins, 1
  br label %wait
give_way:
  call void @give_way()
  br label %wait
done:
  call void @leave(ptr %job)
  ret i64 %rows
}}"""
