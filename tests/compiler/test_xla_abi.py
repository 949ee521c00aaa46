"""Lays out the structs of the installed jaxlib's `c_api.h` by C's rules, with ctypes, and compares."""

import ctypes
import re

import pytest

from jaxrl.compiler import xla_abi

HEADER = re.sub(r"//.*|/\*[\s\S]*?\*/", "", xla_abi.header())
HEADER = re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\);", r"\1* \1;", HEADER)
SCALARS = {
    "size_t": ctypes.c_size_t,
    "int64_t": ctypes.c_int64,
    "int": ctypes.c_int,
    "XLA_FFI_Handler_Traits": ctypes.c_uint32,
    **dict.fromkeys(re.findall(r"typedef enum \{[^}]*\} (\w+);", HEADER), ctypes.c_int),
}


def c_type(name):
    if "*" in name:
        return ctypes.c_void_p
    if name in SCALARS:
        return SCALARS[name]
    declarations = re.search(rf"struct {name} \{{([^}}]*)\}}", HEADER)[1].split(";")[:-1]
    fields = [declaration.strip().rsplit(" ", 1) for declaration in declarations]
    return type(name, (ctypes.Structure,), {"_fields_": [(field, c_type(kind)) for kind, field in fields]})


@pytest.mark.parametrize("path", xla_abi.OFFSETS)
def test_offsets(path):
    name, *fields = path.split(".")
    struct, offset = c_type(f"XLA_FFI_{name}"), 0
    for field in fields:
        offset += getattr(struct, field).offset
        struct = dict(struct._fields_)[field]
    assert xla_abi.OFFSETS[path] == offset


@pytest.mark.parametrize("function", xla_abi.ARGUMENTS)
def test_argument_structs(function):
    struct = c_type(f"XLA_FFI_{function}_Args")
    assert [name for name, _ in struct._fields_] == ["struct_size", "extension_start", *xla_abi.ARGUMENTS[function]]
    assert ctypes.sizeof(struct) == 8 * len(struct._fields_)


def test_version():
    major, minor = xla_abi.version()
    assert f"XLA_FFI_API_MAJOR {major}\n" in HEADER and f"XLA_FFI_API_MINOR {minor}\n" in HEADER
