"""Lines of LLVM IR that read and write XLA's structs. A field is a name in `xla_abi.OFFSETS`, or an offset in bytes."""

from jaxrl.compiler import xla_abi


def address(name: str, base: str, field: str | int) -> str:
    """Sets `%name.at` to the address of a field of `%base`."""
    offset = xla_abi.OFFSETS[field] if isinstance(field, str) else field
    return f"%{name}.at = getelementptr i8, ptr %{base}, i64 {offset}"


def load(name: str, base: str, field: str | int, type_: str = "ptr") -> str:
    return f"{address(name, base, field)}\n%{name} = load {type_}, ptr %{name}.at"


def store(value: str, name: str, base: str, field: str | int) -> str:
    return f"{address(name, base, field)}\nstore {value}, ptr %{name}.at"
