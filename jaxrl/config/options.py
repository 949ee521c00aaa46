"""Reads and stores the `env.KEY` settings of a function or class that declares them only in its signature."""

import functools
import inspect
import re
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from jaxrl.config import expressions, spelling
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import Setting, literal, settings_of
from jaxrl.config.settings import WrapperSettings

_RESERVED = ("name", "workers")
"""`env.name` and `env.workers` are ours, so an env's own settings of these names are spelt with a `_` after them."""


def escaped(values: Mapping[str, Any], reserved: Container[str] = _RESERVED) -> dict[str, Any]:
    return {f"{key}_" if key in reserved else key: value for key, value in values.items()}


def unescaped(values: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    """Undoes `escaped`, unless the spelling with the `_` is itself among the env's own `names`."""
    escapes = {f"{name}_": name for name in _RESERVED if f"{name}_" not in names}
    return {escapes.get(key, key): value for key, value in values.items()}


def of_partial(given: Any) -> tuple[Any, dict[str, Any]]:
    """Splits a `functools.partial` into its function and its settings, if each of its arguments has a name."""
    if type(given) is not functools.partial:
        return given, {}
    parameters = list(_parameters(given.func).values())[: len(given.args)]
    if [one.kind for one in parameters] != [inspect.Parameter.POSITIONAL_OR_KEYWORD] * len(given.args):
        return given, {}
    arguments = dict(zip([one.name for one in parameters], given.args, strict=True)) | given.keywords
    return given.func, escaped({name: expressions.Exact(value) for name, value in arguments.items()})


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turns keys with dots into nested dictionaries, so that an argument can be a dictionary."""
    options: dict[str, Any] = {}
    for key, value in values.items():
        *parents, leaf = key.split(".")
        home = options
        for parent in parents:
            if not isinstance(home.get(parent, {}), dict):
                raise ConfigError(f"env.{key} cannot be set beside env.{parent}: remove one")
            home[parent] = dict(home.get(parent, {}))  # It may be the caller's own dictionary.
            home = home[parent]
        home[leaf] = value
    return options


def typed(values: Mapping[str, Any], function: Any = None) -> dict[str, Any]:
    """Returns the arguments for `function`. Text is parsed as its annotation says, or else by the look of it."""
    parameters = _parameters(function)
    values = unescaped(values, parameters)
    return nested({key: _read(key, value, parameters.get(key)) for key, value in values.items()})


def stored(chosen: Mapping[str, Any], function: Any = None) -> dict[str, Any]:
    """Returns plain data for a run's config.yaml, from which `typed` makes the `chosen` arguments again."""
    parameters = _parameters(function)
    flat = spelling.stored(_flat(chosen), lambda key, text: _read(key, text, parameters.get(key)))
    return escaped(nested(flat))


def _flat(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Undoes `nested`. A dictionary that dotted keys cannot stand for stays whole."""
    flat: dict[str, Any] = {}
    for key, value in options.items():
        is_section = type(value) is dict and 0 < len(value) <= 100 and prefix.count(".") < 3
        if is_section and all(type(name) is str and re.fullmatch(r"[\w -]{1,50}", name) for name in value):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _read(key: str, value: Any, parameter: inspect.Parameter | None) -> Any:
    annotation = parameter.annotation if parameter else None
    kind = next((kind for kind in (bool, int, float, str) if annotation in (kind, kind.__name__)), None)
    if isinstance(value, expressions.Exact) or expressions.is_expression(value) or (kind and isinstance(value, str)):
        return Setting(kind, is_free=True).parse(f"env.{key}", value)
    return literal(value)


def takes_text(function: Any, key: str) -> bool:
    """Returns whether the annotation or the default of the argument `key` says that it is text."""
    parameter = _parameters(function).get(key)
    return parameter is not None and (parameter.annotation in (str, "str") or isinstance(parameter.default, str))


def argument_names(function: Any) -> list[str]:
    """Returns the arguments that a signature names. A class's `**kwargs` are taken to go on to its parent's."""
    names = list(_parameters(function))
    for owner in function.__mro__ if isinstance(function, type) else ():
        if init := vars(owner).get("__init__"):
            names += list(_parameters(init))[1:]
            if not has_kwargs(init):
                break
    return list(dict.fromkeys(names))


def call_with(
    function: Callable[..., Any], options: Mapping[str, Any], declared_by: Any = None, also: Iterable[str] = ()
) -> Any:
    """Calls `function(**options)` once, and refuses an option that is missing or unknown.

    The known options are those in the signature of `declared_by`, or else of the function, and those in `also`. Any
    other goes to its `**kwargs`, if it has them.
    """
    declaration = declared_by or function
    for name, parameter in _parameters(declaration).items():
        if declared_by is None and parameter.default is parameter.empty and name not in options:
            raise ConfigError(f"this env needs the setting {name!r}: add env.{name}=VALUE")
    names = [*argument_names(declaration), *also]
    unnamed = [f"env.{name}" for name in options if name not in names]
    known = [f"env.{name}" for name in (*names, *settings_of(WrapperSettings)) if f"env.{name}" not in unnamed]
    if unnamed and not has_kwargs(declaration):
        raise unknown("setting", unnamed[0], known)
    try:
        return function(**options)
    except TypeError as error:
        if not unnamed:
            raise
        # Only a class says where its **kwargs go, so only then are the choices known.
        fix = unknown("setting", unnamed[0], known) if isinstance(declaration, type) else "correct or remove it"
        raise ConfigError(f"the env failed with {' and '.join(unnamed)} in its **kwargs ({error}): {fix}") from error


def has_kwargs(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values() if function else ()
    return any(one.kind is one.VAR_KEYWORD for one in parameters)


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    found = inspect.signature(function).parameters if function else {}
    return {name: one for name, one in found.items() if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)}
