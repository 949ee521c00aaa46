"""Reads what a user's subclass adds to an env or an algorithm, and lets it give an inherited field a new default."""

import copy
import dataclasses
import functools
import inspect
import typing
from typing import Any

from jaxrl.config.errors import ConfigError

_MADE_BY_DATACLASS = ("__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__", "__replace__")


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("jaxrl.")


def nearest_of_ours(cls: type) -> type:
    return next(filter(is_built_in, cls.__mro__))


def definers(cls: type, name: str) -> list[type]:
    """Returns the classes among `cls` and its parents that define a name. The first is the one that counts."""
    return [parent for parent in cls.__mro__ if name in vars(parent)]


def own_classes(cls: type) -> list[type]:
    """Returns the user's classes that a subclass of one of ours is made of: itself, its parents and its mixins."""
    ours = nearest_of_ours(cls).__mro__
    return [parent for parent in cls.__mro__ if parent not in ours and not is_built_in(parent)]


def has_own_methods(cls: type) -> bool:
    """Returns whether a user's subclass has code, which may read any setting, and not only new defaults."""
    attributes = [one for own in own_classes(cls) for name, one in vars(own).items() if name not in _MADE_BY_DATACLASS]
    functions = [getattr(one, "fget", getattr(one, "func", one)) for one in attributes]
    return any(inspect.isfunction(inspect.unwrap(one)) for one in functions if callable(one))


def written_by_user(cls: type) -> set[str]:
    """Returns the fields to which a user's subclass gives a value. These win over the preset of its parent class."""
    own = [parent for parent in cls.__mro__ if not is_built_in(parent)]
    return {name for name in cls.__dataclass_fields__ if _writer(cls, name) in own}  # type: ignore[attr-defined]


def _writer(cls: type, name: str) -> type | None:
    """Returns the class whose value for `name` Python's own rules of inheritance pick."""
    return next((parent for parent in cls.__mro__ if name in vars(parent).get("_written", vars(parent))), None)


def declare_new_defaults(cls: Any) -> None:
    """Declares again each inherited field whose new default a dataclass would miss.

    It misses one without an annotation, one in a plain mixin, and one in a second parent that shares the first's base.
    """
    cls._written = frozenset(vars(cls))  # A dataclass removes the attributes of fields that have a factory.
    annotations, kinds = inspect.get_annotations(cls), None
    parents = [parent for parent in reversed(cls.__mro__[1:]) if dataclasses.is_dataclass(parent)]
    inherited = {field.name: field for parent in parents for field in dataclasses.fields(parent)}
    for name, field in inherited.items():
        writer = _writer(cls, name)
        if writer is None or (name in annotations and writer is not cls):
            continue
        declared = vars(writer).get("__dataclass_fields__", {}).get(name)
        if declared is field:
            continue
        value = copy.copy(declared) if declared else vars(writer)[name]
        _check_new_default(writer, field, value)
        kinds = kinds or typing.get_type_hints(cls)
        annotations.setdefault(name, kinds[name])
        if type(value).__hash__ is None:  # A dataclass takes a list or an array only from a factory.
            value = dataclasses.field(default_factory=functools.partial(copy.copy, value))
        setattr(cls, name, value)
    cls.__annotations__ = annotations


def _check_new_default(writer: type, field: dataclasses.Field[Any], value: Any) -> None:
    where = f"{writer.__name__}.{field.name}"
    if "internal" in field.metadata and not isinstance(value, dataclasses.Field):
        raise ConfigError(f"{where} would be ignored, because each run sets it: remove it, and use physics=")
    if isinstance(value, property | functools.cached_property):
        raise ConfigError(f"{where} is a setting, so it cannot be a property: write `{field.name} = VALUE`")
