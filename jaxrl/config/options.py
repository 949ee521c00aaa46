"""`env.KEY` settings for a function or class that is not ours, which declares them only in its signature."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import Rule, Setting, literal


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes the dots in keys, so that an option can be a dictionary."""
    options: dict[str, Any] = {}
    for key, value in values.items():
        *parents, leaf = key.split(".")
        home = options
        for parent in parents:
            home = home.setdefault(parent, {})
            if not isinstance(home, dict):
                raise ConfigError(f"env.{key} cannot be set beside env.{parent}: remove one")
        home[leaf] = value
    return options


def typed(values: Mapping[str, Any], function: Any = None) -> dict[str, Any]:
    """Reads text by the annotations of `function` where it has them, and otherwise by the look of it."""
    kinds = {name: parameter.annotation for name, parameter in _parameters(function).items()}
    known = {spelling: kind for kind in (bool, int, float, str) for spelling in (kind, kind.__name__)}

    def read(key: str, value: Any) -> Any:
        kind = next((kind for spelling, kind in known.items() if kinds.get(key) == spelling), None)
        if kind is None or not isinstance(value, str) or (kind is not str and literal(value) is None):
            return literal(value)
        return Setting(kind, None, Rule()).parse(f"env.{key}", value)

    return nested({key: read(key, value) for key, value in values.items()})


def takes_text(function: Any, key: str) -> bool:
    """Whether the annotation or the default of an option says that it is text."""
    parameter = _parameters(function).get(key)
    return parameter is not None and (parameter.annotation in (str, "str") or isinstance(parameter.default, str))


def call_with(
    function: Callable[..., Any], options: Mapping[str, Any], declared_by: Any = None, also: Iterable[str] = ()
) -> Any:
    """Calls `function(**options)`. An unknown or missing option is bad input; other errors are the function's."""
    parameters = _parameters(declared_by or function)
    for name, parameter in parameters.items():
        if declared_by is None and parameter.default is parameter.empty and name not in options:
            raise ConfigError(f"this env needs the setting {name!r}: add env.{name}=VALUE")
    try:
        return function(**options)
    except TypeError as error:
        # Signatures with **kwargs pass options on, so only the call can tell.
        refused = re.search(r"unexpected keyword argument '(\w+)'|takes no arguments", str(error))
        strays = [key for key in options if key not in parameters and refused and refused[1] in (key, None)]
        if not strays:
            raise
        raise unknown("setting", f"env.{strays[0]}", [f"env.{name}" for name in (*parameters, *also)]) from None


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    found = inspect.signature(function).parameters if function else {}
    return {name: one for name, one in found.items() if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)}
