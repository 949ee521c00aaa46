"""Reads text for a field whose type is not one of a declared setting's, such as `float | None` or an array."""

import collections.abc
import enum
import os
import types
import typing
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.config import expressions
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import Setting, frozen, literal


def parse(key: str, kind: Any, value: Any) -> Any:
    """Returns `value` as the annotation `kind` describes it. Only text, numbers and lists are changed."""
    if isinstance(value, expressions.Exact):
        return value.value
    if expressions.is_expression(value):
        return expressions.evaluate(key, value)
    if type(value) not in (str, list, int, float):
        return value
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is not str and isinstance(value, str) and value.lower() in ("none", "null"):
        return None
    if origin in (typing.Union, types.UnionType):
        others = [one for one in arguments if one is not type(None)]
        return parse(key, others[0] if len(others) == 1 else Any, value)
    if kind in (bool, int, float, str):
        return Setting(kind).parse(key, value)
    if origin is typing.Literal:
        return _choice(key, {str(one): one for one in arguments}, value)
    if isinstance(origin, enum.EnumType):
        return _choice(key, origin.__members__, value)
    if origin in (Path, os.PathLike):
        return Path(str(value))
    if origin in (tuple, list, collections.abc.Sequence):
        return _sequence(key, origin, arguments, value)
    if origin in (jax.Array, np.ndarray):
        return _array(key, origin is jax.Array, value)
    if isinstance(origin, type) and origin not in (Any, object):
        raise ConfigError(f"{key} takes an object, not {value!r}: give it from Python, or write py(...)")
    return frozen(literal(value))


def _choice(key: str, choices: collections.abc.Mapping[str, Any], value: Any) -> Any:
    if str(value) not in choices:
        raise unknown(f"{key} value", str(value), choices)
    return choices[str(value)]


def _sequence(key: str, origin: Any, arguments: tuple[Any, ...], value: Any) -> Any:
    items = value if isinstance(value, list) else literal(value)
    if not isinstance(items, list):
        raise ConfigError(f"{key} must be a list in brackets such as [1,2], not {value!r}")
    kinds = list(arguments)
    if origin is not tuple or not arguments or arguments[-1] is ...:
        kinds = [arguments[0] if arguments else Any] * len(items)
    if len(kinds) != len(items):
        raise ConfigError(f"{key} takes {len(kinds)} values, not {len(items)}")
    parsed = [parse(key, kind, item) for kind, item in zip(kinds, items, strict=True)]
    return parsed if origin is list else tuple(parsed)


def _array(key: str, for_jax: bool, value: Any) -> Any:
    try:
        array = np.array(literal(value), float)
    except (OverflowError, TypeError, ValueError):
        raise ConfigError(f"{key} must be an array of numbers such as [[1,2],[3,4]], not {value!r}") from None
    return jnp.asarray(array, jnp.float32) if for_jax else array
