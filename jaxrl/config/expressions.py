"""Reads text such as `py(make('robots:Arm', goal=(1.0, 2.0)))`, which stands for a value that YAML cannot hold.

The text looks like Python, but it is never executed. It has literals and the few calls in `_CALLS`, and of those only
`named` and `make` import anything. `spelling` writes it.
"""

import ast
import base64
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import import_name

_NUMBERS = {"inf": math.inf, "nan": math.nan}
_COLLECTIONS: dict[type, type] = {ast.Tuple: tuple, ast.List: list, ast.Set: set}


@dataclasses.dataclass(frozen=True, eq=False)
class Exact:
    """A value that was given from Python inside an object. It is never read as text, as a section or as a sweep."""

    value: Any


class Use(NamedTuple):
    """A function or class that an expression imports, and whether it would be called with any text."""

    path: str
    with_text: bool


def is_expression(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("py(") and value.endswith(")")


def unstored(what: str) -> str:
    """Returns the text for a value that cannot be stored. Evaluating it raises an error that asks for the value."""
    return f"py(unstored({what!r}))"


def is_unstored(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("py(unstored(")


def evaluate(key: str, text: str) -> Any:
    """Returns the value that the text stands for. `key` names it in errors."""
    try:
        return _value(_parse(key, text))
    except _Unstored as error:
        raise ConfigError(
            f"{key} was {error}, which the run could not store: give it again, as {key}=VALUE or from Python"
        ) from None
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise ConfigError(f"cannot make {key}={text}: {error}") from None


def uses(key: str, text: str) -> list[Use]:
    """Lists all that `evaluate` would import, without importing any of it."""
    return list(_uses(_parse(key, text), with_text=False))


def texts(key: str, text: str) -> list[str]:
    """Lists the strings and file paths within the value, without making the value."""
    return list(_texts(_parse(key, text)))


class _Unstored(Exception):
    pass


def _parse(key: str, text: str) -> ast.expr:
    try:
        node = ast.parse(text[2:], mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ConfigError(f"{key}={text} is not a Python literal inside py(...)") from None
    for part in ast.walk(node):
        if not _allowed(part):
            raise ConfigError(f"{key}={text} may hold only literals and calls of {', '.join(_CALLS)}")
    return node


def _allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        if _called(node) in ("named", "make"):
            return len(node.args) == 1 and isinstance(getattr(node.args[0], "value", None), str)
        if _called(node) == "partial":
            return bool(node.args) and _called(node.args[0]) == "named"
        if _called(node) in ("array", "jax_array", "number", "dtype"):
            return not any(isinstance(part, ast.Call) for part in ast.walk(node) if part is not node)
        return _called(node) in _CALLS
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant | ast.Name)
    if isinstance(node, ast.Name):
        return node.id in _NUMBERS or node.id in _CALLS
    if isinstance(node, ast.keyword):
        return node.arg is not None
    return isinstance(node, (ast.Constant, ast.Dict, ast.Load, ast.USub, *_COLLECTIONS))


def _called(node: ast.AST) -> str:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def _value(node: Any) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.UnaryOp):
        return -_value(node.operand)
    if isinstance(node, ast.Dict):
        return dict(zip(map(_value, node.keys), map(_value, node.values), strict=True))
    if isinstance(node, ast.Call):
        keywords = {str(one.arg): _value(one.value) for one in node.keywords}
        return _CALLS[_called(node)](*map(_value, node.args), **keywords)
    if isinstance(node, ast.Name) and node.id in _NUMBERS:
        return _NUMBERS[node.id]
    if type(node) not in _COLLECTIONS:
        raise ValueError("it has a name or ** where a value belongs")
    return _COLLECTIONS[type(node)](map(_value, node.elts))


def _uses(node: Any, with_text: bool) -> Iterator[Use]:
    if _called(node) in ("make", "partial"):
        with_text = bool(list(_texts(node)))
    if _called(node) in ("named", "make"):
        yield Use(node.args[0].value, with_text)
    for index, child in enumerate(ast.iter_child_nodes(node)):
        # The children of a call are its name and then its arguments, of which a partial's first is its function.
        yield from _uses(child, with_text and _called(node) == "partial" and index == 1)


def _texts(node: Any) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
        yield node.value if isinstance(node.value, str) else node.value.decode("latin-1")
    elif _called(node) not in ("named", "array", "jax_array", "number", "dtype"):
        path = node.args[0] if _called(node) == "make" else None
        for child in ast.iter_child_nodes(node):
            if child is not path:
                yield from _texts(child)


def _named(path: str, /) -> Any:
    return import_name(path, repr(path))


def _make(path: str, /, **fields: Any) -> Any:
    from gymnasium import spaces

    cls = _named(path)
    if not (isinstance(cls, type) and (is_record(cls) or cls in (spaces.Box, spaces.Discrete))):
        raise ValueError(f"make takes an env's class, a dataclass or a named tuple, and {path} is none")
    return cls(**fields)


def is_record(cls: type) -> bool:
    """Returns whether the class is a dataclass or a named tuple, whose instances can be made from their fields."""
    return dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))


def _dtype(name: str) -> Any:
    import numpy as np

    if (dtype := np.dtype(name)).kind not in "biuf":
        raise ValueError(f"an array holds numbers or flags, not {name}")
    return dtype


def _array(contents: Any, dtype: str, shape: tuple[int, ...] | None = None) -> Any:
    """Makes an array from nested lists or, if `shape` is given, from little-endian bytes in base 64."""
    import numpy as np

    if shape is None:
        return np.array(contents, _dtype(dtype))
    return np.frombuffer(base64.b64decode(contents), _dtype(dtype).newbyteorder("<")).reshape(shape).astype(dtype)


def _jax_array(*arguments: Any) -> Any:
    import jax.numpy as jnp

    return jnp.asarray(_array(*arguments))


def _unstored(what: str) -> Any:
    raise _Unstored(what)


_CALLS: dict[str, Callable[..., Any]] = {
    "named": _named,
    "make": _make,
    "partial": functools.partial,
    "array": _array,
    "jax_array": _jax_array,
    "number": lambda value, dtype: _dtype(dtype).type(value),
    "dtype": _dtype,
    "path": Path,
    "unstored": _unstored,
}
