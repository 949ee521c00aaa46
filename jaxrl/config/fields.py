"""Declares settings as dataclass fields, and turns what users type into checked values for them."""

import collections.abc
import contextlib
import dataclasses
import decimal
import enum
import functools
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from jaxrl.config import expressions, yaml_text
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.registry import already_imported

T = TypeVar("T")

# The annotation is for mypy, which does not see that a class can be hashed.
_once_per_class: Callable[[Callable[[type], Mapping[str, T]]], Callable[[type], Mapping[str, T]]] = functools.cache
_FLOAT32_MAX = 3.4e38
_INT32_MAX = 2**31 - 1
_LISTS = (tuple[int, ...], tuple[float, ...], tuple[str, ...])
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@dataclasses.dataclass(frozen=True)
class Rule:
    """A setting's help text and the values it may take. Bounds apply to each item of a list."""

    help: str = ""
    minimum: float | None = None
    above: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()
    zero: str = ""  # A count takes this word, such as `auto`, in place of a number, and holds it as 0.
    optional: bool = False  # The number may be None, which text gives as `none`.
    code: bool = False  # The setting takes an object, or text that `expressions` loads. Empty text stands for none.
    or_else: Callable[[Any], Any] | None = None  # It reads an object that may stand for the number, or returns None.


def setting(default: T, help: str, **limits: Any) -> T:
    """Declares a setting of an env or an algorithm, with the help text that `--help` shows.

    `limits` may be `minimum`, `above`, `maximum` or `choices`. A value outside them is refused with ConfigError.
    With `optional=True`, a number may also be None.

    >>> class Noisy(jaxrl.PPO):
    ...     noise: float = parts.setting(0.1, "standard deviation of the noise", minimum=0)
    >>> Noisy().noise
    0.1
    """
    return dataclasses.field(default=default, metadata={"rule": Rule(help, **limits)})


def internal(default: Any = dataclasses.MISSING, traced: bool = False) -> Any:
    """Declares a dataclass field that the library fills in, and that is not a setting.

    A `traced` one holds a pytree, whose leaves become those of its owner.
    """
    return dataclasses.field(default=default, metadata={"internal": True, "traced": traced})


@dataclasses.dataclass(frozen=True)
class Setting:
    """The declaration of one setting: its type, its default and the rule for its values."""

    kind: Any
    default: Any = None
    rule: Rule = Rule()
    is_free: bool = False
    """A free field may have any annotation. It also takes `none`, `py(...)`, and any Python object as it is."""

    def parse(self, key: str, value: Any) -> Any:
        """Returns `value`, which may be text, as this setting's type. `key` names it in errors."""
        if isinstance(value, expressions.Exact):
            return value.value if self.is_free else self.parse(key, value.value)
        if self.is_free and expressions.is_expression(value):
            return expressions.evaluate(key, value)
        if self.is_free and type(value) not in (str, list, int, float):
            return value
        is_none = value is None or (isinstance(value, str) and value.lower() in ("none", "null"))
        if is_none and (self.rule.optional or (self.is_free and self.kind is not str)):
            return None
        if self.rule.code:
            return "" if is_none else value
        if self.rule.or_else and (other := self.rule.or_else(value)) is not None:
            return other
        if self.rule.zero and (str(value).lower() == self.rule.zero or value == 0):
            return 0
        return self._as_annotated(key, value)

    def _as_annotated(self, key: str, value: Any) -> Any:
        origin, arguments = typing.get_origin(self.kind) or self.kind, typing.get_args(self.kind)
        if origin in (bool, int, float, str):
            return self._scalar(key, value)
        if origin in (tuple, list, collections.abc.Sequence):
            return self._sequence(key, value, origin, arguments)
        if origin in (typing.Union, types.UnionType):
            others = [one for one in arguments if one is not type(None)]
            return dataclasses.replace(self, kind=others[0] if len(others) == 1 else Any).parse(key, value)
        if origin is typing.Literal:
            return _choice(key, {str(one): one for one in arguments}, value)
        if isinstance(origin, enum.EnumType):
            return _choice(key, origin.__members__, value)
        if origin in (Path, os.PathLike):
            return Path(str(value))
        if not isinstance(origin, type) or origin in (Any, object):
            return expressions.frozen(literal(value))
        if origin in (already_imported("jax:Array"), already_imported("numpy:ndarray")):
            return _array(key, value, for_jax=origin is already_imported("jax:Array"))
        raise ConfigError(f"{key} takes an object, not {value!r}: give it from Python, or write py(...)")

    def _sequence(self, key: str, value: Any, origin: Any, kinds: tuple[Any, ...]) -> Any:
        items = _items(key, value)
        if origin is not tuple or not kinds or kinds[-1] is ...:
            kinds = (kinds[0] if kinds else Any,) * len(items)
        if len(kinds) != len(items):
            raise ConfigError(f"{key} takes {len(kinds)} values, not {len(items)}")
        parsed = [dataclasses.replace(self, kind=kind).parse(key, one) for kind, one in zip(kinds, items, strict=True)]
        return parsed if origin is list else tuple(parsed)

    def _scalar(self, key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            raise ConfigError(
                f"{key} takes one value, not the list {list(value)!r}: for a sweep, write {','.join(map(str, value))}"
                " without brackets, or put the list under `sweep`"
            )
        if self.kind is bool:
            if str(value).lower() not in _BOOLEANS:
                raise unknown(f"{key} value", str(value), ["true", "false"])
            return _BOOLEANS[str(value).lower()]
        if self.kind is str:
            if dataclasses.is_dataclass(value):
                raise ConfigError(f"{key} takes a name or a path, not an object of the type {type(value).__name__}")
            if self.rule.choices and str(value).lower() not in self.rule.choices:
                raise unknown(key, str(value), self.rule.choices)
            return str(value).lower() if self.rule.choices else str(value)
        return self._number(key, value, self.kind)

    def _number(self, key: str, value: Any, kind: type) -> float:
        number = decimal.Decimal("nan")
        with contextlib.suppress(decimal.InvalidOperation):
            number = decimal.Decimal(str(value))
        if not number.is_finite() or (kind is int and number != number.to_integral_value()):
            examples = "a whole number such as 64, 1e6 or 1_000_000" if kind is int else "a number such as 0.5 or 3e-4"
            hint = ": a sweep takes commas and no brackets, or `sweep`" if str(value).startswith("[") else ""
            if str(value).startswith(("log(", "uniform(", "choice(")):
                hint = ": a range is for `jaxrl tune`"
            raise ConfigError(f"{key} must be {examples}, not {value!r}{hint}")
        rule, size = self.rule, float(number)
        limit = _INT32_MAX if kind is int else _FLOAT32_MAX
        minimum = -limit if rule.minimum is None else rule.minimum
        maximum = limit if rule.maximum is None else rule.maximum
        if rule.above is not None and size <= rule.above:
            raise ConfigError(f"{key} must be above {rule.above}, not {value}")
        if size < minimum:
            raise ConfigError(f"{key} must be at least {minimum}, not {value}")
        if size > maximum:
            raise ConfigError(f"{key} must be at most {maximum}, not {value}")
        return kind(number)


def _items(key: str, value: Any) -> list[Any]:
    """Returns the items of a list, an array, or text in brackets. A lone value is a list of one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(value)
    if (items := _bracketed(str(value))) is not None:
        return items
    if "," in str(value) or not str(value):
        raise ConfigError(f"{key} must be a list in brackets such as [64,64], not {value!r}")
    return [value]


def _choice(key: str, choices: Mapping[str, Any], value: Any) -> Any:
    if str(value) not in choices:
        raise unknown(f"{key} value", str(value), choices)
    return choices[str(value)]


def _array(key: str, value: Any, for_jax: bool) -> Any:
    numbers = literal(value)
    try:
        return expressions.jax_array(numbers, "float32") if for_jax else expressions.array(numbers, "float64")
    except (OverflowError, TypeError, ValueError):
        raise ConfigError(f"{key} must be an array of numbers such as [[1,2],[3,4]], not {value!r}") from None


@_once_per_class
def settings_of(cls: type) -> Mapping[str, Setting]:
    """Returns a dataclass's fields that can be written as text: numbers, flags, strings, lists of those, and code."""
    kinds = typing.get_type_hints(cls)
    # A subclass that only gives a setting a new default keeps its help text and limits.
    lineage = [parent for parent in reversed(cls.__mro__) if dataclasses.is_dataclass(parent)]
    declared = [field for parent in lineage for field in dataclasses.fields(parent) if "rule" in field.metadata]
    rules = {field.name: field.metadata["rule"] for field in declared}
    return {
        field.name: Setting(kinds[field.name], field.default, rules.get(field.name, Rule()))
        for field in dataclasses.fields(cls)
        if (kinds[field.name] in (float, int, bool, str, tuple[int, ...]) and "internal" not in field.metadata)
        or (kinds[field.name] in _LISTS and field.name in rules)
        or (kinds[field.name] is Any and rules.get(field.name, Rule()).code)
    }


@_once_per_class
def free_fields_of(cls: type) -> Mapping[str, Setting]:
    """Returns each other field that a user can give, such as one annotated `float | None` or `jax.Array`."""
    kinds, declared = typing.get_type_hints(cls), settings_of(cls)
    fields = [field for field in dataclasses.fields(cls) if field.init and "internal" not in field.metadata]
    return {field.name: Setting(kinds[field.name], is_free=True) for field in fields if field.name not in declared}


def parse_all(prefix: str, cls: type, values: Mapping[str, Any], also: Iterable[str] = ()) -> dict[str, Any]:
    """Parses values for the fields of `cls`. An unknown key's nearest neighbour is sought in `also` too."""
    table = {**settings_of(cls), **free_fields_of(cls)}
    for name in values:
        if name not in table:
            raise unknown("setting", prefix + name, [*(prefix + known for known in table), *also])
    return {name: table[name].parse(prefix + name, value) for name, value in values.items()}


def literal(value: Any) -> Any:
    """Reads text for a setting of unknown type as a flag, None, a number or a list, if it looks like one."""
    if isinstance(value, list):
        return [literal(item) for item in value]
    if not isinstance(value, str):
        return value
    if (items := _bracketed(value)) is not None:
        return literal(items)
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind({".inf": "inf", "-.inf": "-inf", ".nan": "nan"}.get(value, value))
    return {"true": True, "false": False, "none": None, "null": None}.get(value.lower(), value)


def _bracketed(text: str) -> list[Any] | None:
    """Reads a list in square or round brackets, or returns None for other text.

    It refuses YAML aliases, because a config file's limits cannot count those inside a string.
    """
    if text[:1] + text[-1:] not in ("[]", "()"):
        return None
    try:
        return list(yaml_text.load(f"[{text[1:-1]}]", aliases=False).contents)
    except yaml.YAMLError:
        return None
    except ConfigError as error:
        raise ConfigError(f"cannot read the list {text[:40]!r}: {error}") from None
