"""Writes the value of a setting as plain YAML, or as the text that `expressions` reads.

What is written is read back, and counts only if that gives the same value. Any other value is marked as not stored.
"""

import abc
import base64
import contextlib
import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl.config import expressions, limits, sweeps
from jaxrl.config.equality import same
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import literal
from jaxrl.config.registry import UNSTORED, already_imported

MAX_ARRAY_BYTES = 2**19
MAX_CHARACTERS = 1_500_000
"""This limits all the expressions of an env, or of an algorithm, so that both together fit in a config file."""
_MOST_LISTED = 256
"""An array or a list with more items than this is not written one item to a line."""
_BRACKETS = {ord(bracket): f"\\x{ord(bracket):02x}" for bracket in "[](){}"}


class HasText(abc.ABC):
    """The base of an object that knows the text by which a run stores it."""

    @property
    @abc.abstractmethod
    def text(self) -> str: ...


class _Unspellable(Exception):
    """Raised for a value that has no text. The message says what the value is."""


def stored(values: Mapping[str, Any], read: Callable[[str, Any], Any]) -> dict[str, Any]:
    """Returns the values as plain YAML data. `read(key, text)` must give the value that such data would become."""
    found, room = {}, MAX_CHARACTERS
    for key, value in values.items():
        found[key] = _stored(key, value, read)
        if expressions.is_expression(found[key]):
            if len(found[key]) > room:
                found[key] = expressions.unstored("too large")
            room -= len(found[key])
    return found


def swept(value: Any, declared: bool) -> Any:
    """Returns one value of a sweep as YAML data. Unless its type is `declared`, it will be read by the look of it."""
    if expressions.is_expression(value):
        return value
    return plain(value) if declared else _stored("", value, lambda _, text: literal(text))


def expression(value: Any) -> str:
    """Returns the value as `py(...)`, or marks it as not stored if reading that back gives anything different."""
    try:
        text = f"py({_source(value, 1)})"
    except _Unspellable as error:
        return expressions.unstored(str(error))
    with contextlib.suppress(Exception):  # A user's class may raise anything when it is made again.
        limits.check_value("", text)
        if same(expressions.evaluate("", text), value):
            return text
    return expressions.unstored(_description(value))


def reference(given: Any) -> str:
    """Returns a function, a class, a partial or a dataclass instance, such as a flax module, as `module:name(...)`."""
    if isinstance(given, str):
        return given
    if isinstance(given, HasText):
        return given.text
    named, keywords, is_incomplete = given, {}, False
    if isinstance(given, functools.partial):
        named, keywords, is_incomplete = given.func, given.keywords, bool(given.args)
    elif dataclasses.is_dataclass(given) and not isinstance(given, type):
        fields = [field for field in dataclasses.fields(given) if field.name not in ("parent", "name")]
        named = type(given)
        keywords = {one.name: value for one in fields if (value := getattr(given, one.name)) is not one.default}
    if not hasattr(named, "__qualname__"):
        named, is_incomplete = type(named), True
    if not (path := _path_of(named)):
        path = f"{named.__module__}:{named.__qualname__}"
        if not (is_incomplete or "<" in path or isinstance(named, type)):
            path += UNSTORED  # The name is that of another function, which this one wraps or is bound from.
    arguments = ["..."] if is_incomplete else []
    for name, value in keywords.items():
        text = expression(value)
        arguments.append(f"{name}={'...' if expressions.is_unstored(text) else text.removeprefix('py(')[:-1]}")
    return f"{path}({', '.join(arguments)})" if arguments else path


def is_data(value: Any) -> bool:
    """Returns whether the value can be stored, and names no code."""
    text = expression(value)
    return not expressions.is_unstored(text) and not expressions.paths("", text)


def plain(value: Any) -> Any:
    """Returns the value as JSON can hold it, to label a member of a sweep. Tuples and arrays become lists."""
    if isinstance(value, HasText):
        return value.text
    if expressions.is_expression(value) and not expressions.is_unstored(value) and not expressions.paths("", value):
        value = expressions.evaluate("a swept setting", value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return [plain(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Path):
        return str(value)
    return value if value is None or type(value) in (bool, int, float, str) else expression(value)


def as_text(data: Any) -> Any:
    """Returns plain data as a config file would give it back, in which every scalar is text."""
    if isinstance(data, list):
        return [as_text(item) for item in data]
    if isinstance(data, dict):
        return {key: as_text(item) for key, item in data.items()}
    return "null" if data is None else str(data).lower() if isinstance(data, bool) else str(data)


def _stored(key: str, value: Any, read: Callable[[str, Any], Any]) -> Any:
    if _is_small_data(value) and not sweeps.has_commas(value) and not expressions.is_expression(value):
        with contextlib.suppress(ConfigError):
            limits.check_value(key, value)
            if same(read(key, as_text(data := plain(value))), value):
                return data
    return expression(value)


def _is_small_data(value: Any) -> bool:
    pending, seen = [value], 0
    while pending and (seen := seen + 1) <= _MOST_LISTED:
        item = pending.pop()
        if type(item) in (list, tuple):
            pending += item
        elif _is_array(item):
            seen += item.size
        elif item is not None and type(item) not in (bool, int, float, str):
            return False
    return seen <= _MOST_LISTED


def _is_array(value: Any) -> bool:
    if isinstance(value, type) or not hasattr(value, "tolist"):
        return False
    return getattr(getattr(value, "dtype", None), "kind", "O") in "biuf"


def _source(value: Any, depth: int) -> str:
    def call(name: str, *arguments: Any, fields: Mapping[str, Any] | None = None) -> str:
        keywords = [f"{key}={_source(item, depth + 1)}" for key, item in (fields or {}).items()]
        return f"{name}({', '.join([*(_source(item, depth + 1) for item in arguments), *keywords])})"

    kind = type(value)
    if depth > limits.MAX_DEPTH:
        raise _Unspellable("nested too deeply")
    if value is None or kind in (bool, int, float):
        return repr(value)
    if kind in (str, bytes):  # Brackets within text would confuse the search for the commas of a sweep.
        return repr(value).translate(_BRACKETS)
    if kind is dict:
        return "{" + ", ".join(f"{_source(a, depth + 1)}: {_source(b, depth + 1)}" for a, b in value.items()) + "}"
    if kind in (list, tuple, set):
        items = [_source(item, depth + 1) for item in value]
        if kind is tuple:
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        return f"[{', '.join(items)}]" if kind is list else f"{{{', '.join(sorted(items))}}}"
    if isinstance(value, Path):
        return call("path", str(value))
    if _is_array(value):
        return call(*_array_call(value))
    if isinstance(value, np.dtype):
        return call("dtype", value.name)
    if kind is functools.partial:
        return call("partial", value.func, *value.args, fields=value.keywords)
    if isinstance(value, enum.Enum) and (path := _path_of(kind)):
        return call("named", f"{path}.{value.name}")
    if path := _path_of(value):
        return call("named", path)
    if (fields := _fields(value)) is not None and (path := _path_of(kind)):
        return call("make", path, fields=fields)
    raise _Unspellable(_description(value))


def _path_of(named: Any) -> str | None:
    """Returns the path that imports this very function or class, by way of a public module if there is one."""
    module = getattr(named, "__module__", None) or type(named).__module__
    name = getattr(named, "__qualname__", None) or getattr(named, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str)):
        return None
    public = [part for part in module.split(".") if not part.startswith("_")]
    homes = [*(".".join(public[: end + 1]) for end in range(len(public))), module]
    return next((f"{home}:{name}" for home in homes if already_imported(f"{home}:{name}") is named), None)


def _array_call(array: Any) -> tuple[Any, ...]:
    if isinstance(array, np.generic):
        return "number", array.item(), array.dtype.name
    name, array = "array" if isinstance(array, np.ndarray) else "jax_array", np.asarray(array)
    if 0 < array.size <= _MOST_LISTED:
        return name, array.tolist(), array.dtype.name
    if array.nbytes > MAX_ARRAY_BYTES:
        raise _Unspellable(f"an array of more than {MAX_ARRAY_BYTES:,} bytes")
    contents = base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()
    return name, contents, array.dtype.name, array.shape


def _fields(value: Any) -> dict[str, Any] | None:
    """Returns the arguments that make the value again, if it is of a kind that `make` takes."""
    if type(value) is spaces.Box:
        return {"low": value.low, "high": value.high, "dtype": value.dtype}
    if type(value) is spaces.Discrete:
        return {"n": int(value.n), "start": int(value.start)}
    if isinstance(value, type) or not expressions.is_record(type(value)):
        return None
    return fields_to_store(value) if dataclasses.is_dataclass(value) else dict(value._asdict())


def fields_to_store(instance: Any) -> dict[str, Any]:
    """Returns those fields of a dataclass instance that are needed to make it again.

    A value that the class made itself, as a default or in `__post_init__`, is kept only if it is plain data.
    """
    found, given = {}, getattr(instance, "_given", None)
    for field in dataclasses.fields(instance):
        if field.init:
            value = getattr(instance, field.name)
            is_own = (given is not None and field.name not in given) or same(value, default_of(field))
            if not is_own or ("internal" not in field.metadata and is_data(value)):
                found[field.name] = value
    return found


def default_of(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _description(value: Any) -> str:
    name = getattr(value, "__qualname__", None)
    if not isinstance(name, str):
        return f"an object of the class {type(value).__qualname__}"
    if name.endswith("<lambda>"):
        return "a lambda"
    return f"the {'class' if isinstance(value, type) else 'function'} {name}"
