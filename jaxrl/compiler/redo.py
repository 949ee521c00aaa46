"""Lets a kernel hand single instances of a batch to a Python function, which computes them in another way.

The kernel's last result is a float for each instance, and one above zero marks it. When a batch has a mark, the entry
point calls Python before it returns, on the thread and the stack that XLA called it from. To XLA that is still one
foreign call, so the program stays in its disk cache, which a host callback would keep it out of.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.compiler import handler, xla_abi

SYMBOL = "redo_in_python"

_INTERNAL_ERROR = 13
_CALLBACKS: dict[str, Any] = {}  # Never dropped: kernels keep the addresses.


class Redo(NamedTuple):
    """`function(marks, *arguments)` gets NumPy arrays with a row for each marked instance, and returns their result."""

    identity: str
    """What the function computes. It must be the same in every process."""
    function: Callable[..., Any]


def replace_marked(function: Callable[..., Any], marks: np.ndarray, arguments: Sequence[Any], results: Any) -> None:
    """Overwrites the rows of `results` whose mark is above zero with what a `Redo`'s function gives for them."""
    if (marked := np.flatnonzero(marks > 0)).size:
        redone = function(marks[marked], *jax.tree.map(lambda rows: rows[marked], arguments))
        jax.tree.map(lambda rows, values: rows.__setitem__(marked, values), results, redone)


def emit_entry(marks_index: int) -> str:
    """Writes an entry point that calls the handler's `@batch`, and then Python if a row is marked."""
    return f"""
declare void @{SYMBOL}(ptr, i64, ptr)

define ptr @{handler.SYMBOL}(ptr %frame) nounwind {{
entry:
  %error.at = alloca ptr
  %rows = call i64 @batch(ptr %frame)
  %has_rows = icmp sgt i64 %rows, 0
  br i1 %has_rows, label %find_marks, label %done
find_marks:
  {handler.buffer_data("marks", "rets", marks_index)}
  br label %each_row
each_row:
  %row = phi i64 [0, %find_marks], [%next_row, %unmarked]
  %mark.at = getelementptr float, ptr %marks, i64 %row
  %mark = load float, ptr %mark.at
  %is_marked = fcmp ogt float %mark, 0.0
  br i1 %is_marked, label %redo, label %unmarked
unmarked:
  %next_row = add i64 %row, 1
  %more_rows = icmp slt i64 %next_row, %rows
  br i1 %more_rows, label %each_row, label %done
redo:
  store ptr null, ptr %error.at
  call void @{SYMBOL}(ptr %frame, i64 %rows, ptr %error.at)
  %error = load ptr, ptr %error.at
  ret ptr %error
done:
  ret ptr null
}}"""


def address(name: str, redo: Redo, arguments: Sequence[Any], result: Any) -> int:
    """Returns the C function that the kernel `name` calls. Its `result` is a pair, of which the second is the mark."""

    def on_frame(frame: int, rows: int, error: Any) -> None:
        try:
            results, marks = _views(frame, "rets", rows, result)
            replace_marked(redo.function, marks, _views(frame, "args", rows, arguments), results)
        except BaseException as cause:  # It cannot pass through XLA, which raises an error of its own in its place.
            error[0] = _xla_error(frame, f"{type(cause).__name__}: {cause}")

    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p))
    return ctypes.cast(_CALLBACKS.setdefault(name, signature(on_frame)), ctypes.c_void_p).value or 0


def _views(frame: int, side: str, rows: int, types: Any) -> Any:
    """Returns the frame's "args" or "rets" as arrays [rows, ...] on XLA's own memory. An empty leaf has no buffer."""
    leaves, structure = jax.tree.flatten(types)
    buffers = iter(range(_pointer(frame, f"CallFrame.{side}.{side}"), 2**64, 8))

    def view(type_: Any) -> np.ndarray:
        shape, dtype = (rows, *type_.shape), np.int32 if type_.dtype == bool else type_.dtype
        if not type_.size:
            return np.zeros(shape, dtype)
        data = _pointer(_pointer(next(buffers)), "Buffer.data")
        words = (ctypes.c_uint32 * math.prod(shape)).from_address(data)
        return np.asarray(words).view(dtype).reshape(shape)

    return jax.tree.unflatten(structure, map(view, leaves))


def _pointer(base: int, field: str = "") -> int:
    return ctypes.c_void_p.from_address(base + (xla_abi.OFFSETS[field] if field else 0)).value or 0


def _xla_error(frame: int, message: str) -> int:
    text, create = ctypes.create_string_buffer(message.encode(errors="replace")), "Api.XLA_FFI_Error_Create"
    arguments = (ctypes.c_uint64 * 4)(32, 0, ctypes.addressof(text), _INTERNAL_ERROR)
    function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(_pointer(_pointer(frame, "CallFrame.api"), create))
    return int(function(arguments))
