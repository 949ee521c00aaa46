"""Reads the text that stands for a Python object. `spelling` writes it. It looks like Python, but is never executed.

An expression, such as `py(make('robots:Arm', goal=(1.0, 2.0)))`, is a value that YAML cannot hold. It has literals and
the few calls in `_CALLS`, and of those only `named` and `make` import anything.

A reference, such as `optax:adamw(weight_decay=0.01)`, is a network, an optimiser or a schedule: a function or a class
with some of its arguments. It is parsed as the expression `partial(named('optax:adamw'), weight_decay=0.01)`, so each
argument may be any expression. One that could not be stored is `...`.
"""

import ast
import base64
import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import import_name

_NUMBERS = {"inf": math.inf, "nan": math.nan}
_COLLECTIONS: dict[type, type] = {ast.Tuple: tuple, ast.List: list, ast.Set: set}


@dataclasses.dataclass(frozen=True, eq=False)
class Exact:
    """A value that was given from Python inside an object. It is never read as text, as a section or as a sweep."""

    value: Any


def is_expression(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("py(") and value.endswith(")")


def is_reference(value: Any) -> bool:
    """Returns whether the value is text that starts as `package.module:name` does."""
    return isinstance(value, str) and bool(re.match(r"[^\W\d][\w.]*:", value))


def unstored(what: str) -> str:
    """Returns the text for a value that cannot be stored. Evaluating it raises an error that asks for the value."""
    return f"py(unstored({what!r}))"


def is_unstored(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("py(unstored(")


def is_whole(reference: str) -> bool:
    """Returns whether a reference has all that `load` needs. A lambda's path, for one, has angle brackets."""
    path, _, arguments = reference.partition("(")
    return "<" not in path and not re.search(r"(^|=)\.\.\.[,)]", arguments)


def evaluate(key: str, text: str) -> Any:
    """Returns the value that an expression stands for. `key` names it in errors."""
    return _made(key, text, _parse(key, text))


def load(key: str, reference: str) -> tuple[Any, dict[str, Any]]:
    """Imports the function or class that a reference names, and returns it with its arguments."""
    call, path = _parse_reference(key, reference), reference.partition("(")[0]
    found = import_name(path, f"{key} {path!r}")
    return found, {str(one.arg): frozen(_made(key, reference, one.value)) for one in call.keywords}


def frozen(value: Any) -> Any:
    """Returns the value with its lists turned into tuples, so that it can be hashed."""
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def paths(key: str, text: str) -> list[str]:
    """Lists all that an expression or a reference would import, without importing any of it."""
    nodes: Any = ast.walk(_parse(key, text))
    return [node.args[0].value for node in nodes if _called(node) in ("named", "make")]


def texts(key: str, text: str) -> list[str]:
    """Lists the strings and file paths within an expression or a reference, without making anything."""
    return list(_texts(_parse(key, text)))


def split(reference: str) -> tuple[str, ast.Call | None]:
    """Returns a reference's path, and its arguments as those of a call of `partial`, if they can be parsed."""
    path, bracket, arguments = reference.partition("(")
    call = _tree(f"partial({arguments if bracket else ')'}")
    return path, call if isinstance(call, ast.Call) and _called(call) == "partial" else None


class _Unstored(Exception):
    pass


def _made(key: str, text: str, node: ast.expr) -> Any:
    try:
        return _value(node)
    except _Unstored as error:
        raise ConfigError(
            f"{key} was {error}, which the run could not store: give it again, as {key}=VALUE or from Python"
        ) from None
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise ConfigError(f"cannot make {key}={text}: {error}") from None


def _parse(key: str, text: str) -> ast.expr:
    if not is_expression(text):
        return _parse_reference(key, text)
    if (node := _tree(text[2:])) is None:
        raise ConfigError(f"{key}={text} is not a Python literal inside py(...)")
    if not all(map(_allowed, ast.walk(node))):
        raise ConfigError(f"{key}={text} may hold only literals and calls of {', '.join(_CALLS)}")
    return node


def _parse_reference(key: str, text: str) -> ast.Call:
    if not is_whole(text):
        raise ConfigError(f"{key} was {text}, which text cannot make again: give the object itself, from Python")
    path, call = split(text)
    if ":" in path and call and not call.args:
        call.args = [ast.Call(ast.Name("named"), [ast.Constant(path)], [])]
        if all(map(_allowed, ast.walk(call))):
            return call
    raise ConfigError(f"{key} must be package.module:name or package.module:name(key=value, ...), not {text!r}")


def _tree(source: str) -> ast.expr | None:
    try:
        return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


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


def array(contents: Any, dtype: str, shape: tuple[int, ...] | None = None) -> Any:
    """Makes an array from nested lists or, if `shape` is given, from little-endian bytes in base 64."""
    import numpy as np

    if shape is None:
        return np.array(contents, _dtype(dtype))
    return np.frombuffer(base64.b64decode(contents), _dtype(dtype).newbyteorder("<")).reshape(shape).astype(dtype)


def jax_array(*arguments: Any) -> Any:
    import jax.numpy as jnp

    return jnp.asarray(array(*arguments))


def _unstored(what: str) -> Any:
    raise _Unstored(what)


_CALLS: dict[str, Callable[..., Any]] = {
    "named": _named,
    "make": _make,
    "partial": functools.partial,
    "array": array,
    "jax_array": jax_array,
    "number": lambda value, dtype: _dtype(dtype).type(value),
    "dtype": _dtype,
    "path": Path,
    "unstored": _unstored,
}
