"""The parts of XLA's foreign function interface that the handler reads. A test holds them to jaxlib's `c_api.h`."""

import functools
import re
from pathlib import Path

import jax

from jaxrl.compiler.graph import Unsupported

OFFSETS = {
    "CallFrame.extension_start": 8,
    "CallFrame.api": 16,
    "CallFrame.ctx": 24,
    "CallFrame.args.args": 72,
    "CallFrame.rets.rets": 112,
    "Buffer.data": 24,
    "Buffer.rank": 32,
    "Buffer.dims": 40,
    "Metadata_Extension.metadata": 24,
    "Metadata.api_version.major_version": 24,
    "Metadata.api_version.minor_version": 28,
    "Api.XLA_FFI_Error_Create": 48,
    "Api.XLA_FFI_Error_Destroy": 64,
    "Api.XLA_FFI_ThreadPool_Schedule": 136,
    "Api.XLA_FFI_ThreadPool_NumThreads": 144,
}
"""The bytes from the start of `XLA_FFI_<struct>` to each field, on a 64-bit machine."""

ARGUMENTS = {
    "Error_Destroy": ("error",),
    "ThreadPool_Schedule": ("ctx", "task", "data"),
    "ThreadPool_NumThreads": ("ctx", "num_threads"),
}
"""The pointers in each function's argument struct, after its `struct_size` and `extension_start`."""


def header() -> str:
    return (Path(jax.ffi.include_dir()) / "xla" / "ffi" / "api" / "c_api.h").read_text(encoding="utf-8")


@functools.cache
def version() -> tuple[int, int]:
    """Returns the interface's version in the installed jaxlib. Within a major version, fields are only appended."""
    try:
        major, minor = map(int, re.findall(r"#define XLA_FFI_API_M[A-Z]+ (\d+)", header()))
    except OSError as error:
        raise Unsupported(f"this build of jaxlib, which lacks the header {error.filename}") from error
    if major != 0:
        raise Unsupported(f"version {major}.{minor} of XLA's foreign function interface")
    return major, minor
