"""A user's network or optimiser as text: `package.module:name`, or `package.module:name(width=32)`.

A run stores this text, never the code. An argument that is no literal is written `...`, and only the object itself can
then stand in for the text.
"""

import ast
import contextlib
import dataclasses
import functools
import sys
from typing import Any

from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import import_name


def spell(given: Any) -> str:
    """The text for a function, a class, a `functools.partial`, or a dataclass instance such as a flax module."""
    if isinstance(given, str):
        return given
    named, keywords, unspelt = given, {}, False
    if isinstance(given, functools.partial):
        named, keywords, unspelt = given.func, given.keywords, bool(given.args)
    elif dataclasses.is_dataclass(given) and not isinstance(given, type):
        fields = [field for field in dataclasses.fields(given) if field.name not in ("parent", "name")]
        named = type(given)
        keywords = {one.name: value for one in fields if (value := getattr(given, one.name)) is not one.default}
    if not hasattr(named, "__qualname__"):
        named, unspelt = type(named), True
    package = named.__module__.partition(".")[0]
    home = package if getattr(sys.modules.get(package), named.__qualname__, None) is named else named.__module__
    arguments = ["..."] * unspelt + [f"{name}={_literal(value)}" for name, value in keywords.items()]
    return f"{home}:{named.__qualname__}" + f"({', '.join(arguments)})" * bool(arguments)


def split(key: str, text: str) -> tuple[str, dict[str, Any]]:
    """The import path and the arguments. Imports nothing."""
    path, bracket, rest = text.partition("(")
    if "<" in path or "..." in rest:
        raise ConfigError(f"{key} was {text}, which text cannot make again: give the object itself, from Python")
    with contextlib.suppress(SyntaxError, ValueError):
        call = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        if ":" in path and isinstance(call, ast.Call) and not call.args:
            return path, {str(one.arg): _frozen(ast.literal_eval(one.value)) for one in call.keywords}
    raise ConfigError(f"{key} must be package.module:name or package.module:name(key=value, ...), not {text!r}")


def load(key: str, text: str) -> tuple[Any, dict[str, Any]]:
    """What the path names, and the arguments."""
    path, keywords = split(key, text)
    if path.startswith("__main__:") and not hasattr(sys.modules["__main__"], path.partition(":")[2]):
        raise ConfigError(f"{key} was {text}, from the script that ran it: give the object itself, from Python")
    return import_name(path, f"{key} {path!r}"), keywords


def _literal(value: Any) -> str:
    with contextlib.suppress(SyntaxError, ValueError):
        ast.literal_eval(repr(value))
        return repr(value)
    return "..."


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
