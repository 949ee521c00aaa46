"""Runs a kernel on a stack of its own, as LLVM IR.

XLA calls a kernel from threads that have the system's default stack, which on macOS is 512 KiB. A wide network's
scratch space is larger than that, and so are the values that a large robot's step keeps outside the registers. LLVM can
put those nowhere but on the stack, so each thread moves its stack pointer into memory from `malloc` while it works.
"""

ATTRIBUTE = '"no-stack-arg-probe"'
"""Marks a function with a large frame, which Windows would otherwise check against the thread's own stack."""

_MARGIN = 64 * 1024
"""The spare bytes for the small frames of our own functions and of the C library, and for a signal's handler."""
_ABOVE = 64
"""The spare bytes above the stack pointer. On Windows a function may store its arguments there."""


def fixed_size(size: int) -> str:
    """Defines `@stack_size()` for a kernel whose large arrays take this many bytes."""
    return f"define internal i64 @stack_size() nounwind {{ ret i64 {size} }}"


def measured_size(size: int) -> str:
    """Like `fixed_size`, and adds the frame of `@kernel`, which only LLVM's register allocator knows.

    Called without inputs, the kernel stores its stack pointer and returns before it has used its frame.
    """
    return f"""
define internal i64 @stack_size() nounwind {{
  %slot = alloca i64
  call void @kernel(ptr null, ptr %slot)
  %top = ptrtoint ptr %slot to i64
  %bottom = load i64, ptr %slot
  %frame = sub i64 %top, %bottom
  %size = add i64 %frame, {size}
  ret i64 %size
}}"""


def measuring_entry(allocations: str) -> str:
    """Returns how `@kernel(ptr %inputs, ptr %outputs)` begins, for `measured_size`."""
    return f"""entry:
{allocations}
%measuring = icmp eq ptr %inputs, null
br i1 %measuring, label %measure, label %start
measure:
%bottom = call ptr @llvm.stacksave.p0()
store ptr %bottom, ptr %outputs
ret void
start:"""


def on_own_stack(name: str, function: str) -> str:
    """Defines `@name(argument, bytes)`, which calls `@function(argument)` on a new stack of that many bytes."""
    return f"""
declare ptr @malloc(i64)
declare void @free(ptr)

define internal void @{name}(ptr %argument, i64 %needed) nounwind {{
  %depth = add i64 %needed, {_MARGIN}
  %size = add i64 %depth, {_ABOVE}
  %memory = call ptr @malloc(i64 %size)
  %end = getelementptr i8, ptr %memory, i64 %depth
  %top = call ptr @llvm.ptrmask.p0.i64(ptr %end, i64 -64)
  call void @switch_stack(ptr %argument, ptr %top)
  call void @free(ptr %memory)
  ret void
}}

; A function apart, so that it has no local that LLVM would look for on the wrong stack.
define internal void @switch_stack(ptr %argument, ptr %top) noinline nounwind "frame-pointer"="all" {{
  %before = call ptr @llvm.stacksave.p0()
  call void @llvm.stackrestore.p0(ptr %top)
  call void @{function}(ptr %argument)
  call void @llvm.stackrestore.p0(ptr %before)
  ret void
}}"""
