"""Defines `Configurable`, builds one from the settings that a user gave, and turns one back into settings to store."""

import copy
import dataclasses
import functools
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, dataclass_transform

import jax

from jaxrl.config import equality, options, spelling
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.expressions import Exact
from jaxrl.config.fields import free_fields_of, parse_all, settings_of
from jaxrl.configurable import subclasses


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Configurable:
    """Each subclass becomes a frozen, keyword-only dataclass and a pytree.

    Fields annotated `float` or `jax.Array` are its leaves: they are traced, so a new value needs no new compile. All
    other fields are static. A subclass gives an inherited field a new default with or without an annotation.
    """

    _given = frozenset[str]()  # These are the fields that the caller passed.

    def __init_subclass__(cls) -> None:
        subclasses.declare_new_defaults(cls)
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        cls.__init__ = _noting_keywords(cls.__init__)  # type: ignore[method-assign]
        kinds = typing.get_type_hints(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        names = [field.name for field in fields]
        traced = [one.name for one in fields if kinds[one.name] in (float, jax.Array) or one.metadata.get("traced")]
        static = [name for name in names if name not in traced]

        def flatten(self: "Configurable") -> tuple[list[Any], Any]:
            leaves = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in traced]
            return leaves, equality.hashable(tuple(getattr(self, name) for name in static))

        def unflatten(fixed: Iterable[Any], leaves: Iterable[Any]) -> "Configurable":
            self = object.__new__(cls)  # Leaves may be any object here, so nothing is checked.
            vars(self).update(zip([*static, *traced], [*fixed, *leaves], strict=True), _given=frozenset(names))
            return self

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def __post_init__(self) -> None:
        for name, setting in settings_of(type(self)).items():
            if not isinstance(getattr(self, name), jax.Array):
                vars(self)[name] = setting.parse(name, getattr(self, name))

    def replace(self, **values: Any) -> Self:
        """Returns a copy with some fields changed."""
        changed = copy.copy(self)
        changed._note_given(values)
        vars(changed).update(values, _built=unchosen(self).difference(values))
        changed.__post_init__()
        return changed

    def idle_settings(self) -> dict[str, str]:
        """Returns the settings that have no effect beside the others. A run refuses those that the user has given.

        Each has the words that complete "KEY has no effect", which name the cause and the fix.
        """
        return {}

    def _note_given(self, names: Iterable[str]) -> None:
        fields = [field.name for field in dataclasses.fields(self)]  # type: ignore[arg-type]
        for name in names:
            if name not in fields:
                raise unknown("setting", name, fields)
        vars(self)["_given"] = self._given.union(names)


def settings(instance: Configurable) -> dict[str, Any]:
    """Returns the value of every setting that has a declared type, such as a number or a flag."""
    return {name: getattr(instance, name) for name in settings_of(type(instance))}


def given_settings(instance: Configurable) -> dict[str, Any]:
    """Returns the fields that the caller passed, which win over a preset's."""
    free = {name: Exact(getattr(instance, name)) for name in free_fields_of(type(instance))}
    given = {name: value for name, value in (settings(instance) | free).items() if name in instance._given}
    return options.escaped(given, ["name"])


def unchosen(instance: Configurable) -> frozenset[str]:
    """Returns the settings that a run has filled in, or all if the instance is a copy of all of another's."""
    every = frozenset(settings_of(type(instance)))
    return vars(instance).get("_built", every if instance._given >= every else frozenset())


def stored_settings(instance: Configurable) -> dict[str, Any]:
    """Returns the fields as the plain data from which `build` makes the instance again."""
    declared, free = settings_of(type(instance)), free_fields_of(type(instance))
    found = {
        name: spelling.reference(value) if declared[name].rule.code else spelling.plain(value)
        for name, value in settings(instance).items()
        if declared[name].kind is not str
    }
    others = {name: value for name, value in spelling.fields_to_store(instance).items() if name in free}
    found |= spelling.stored(others, lambda name, text: free[name].parse(name, text))
    return options.escaped(settings(instance) | found, ["name"])


def build(prefix: str, source: Any, values: Mapping[str, Any], also: Iterable[str] = ()) -> Any:
    """Makes an instance of the class `source`, or a copy of that instance, from settings as typed or as stored.

    A key such as `inner.speed` sets a field of the env that the field `inner` holds, or an entry of its dictionary.
    """
    cls = source if isinstance(source, type) else type(source)
    fields = {field.name: field for field in dataclasses.fields(cls)}
    values = options.unescaped(values, fields)
    within = {key: value for key, value in values.items() if "." in key and key.split(".")[0] in free_fields_of(cls)}
    parsed = parse_all(prefix, cls, {key: value for key, value in values.items() if key not in within}, also)
    if source is cls:
        for name, field in fields.items():
            required = field.init and field.default is field.default_factory is dataclasses.MISSING
            if required and name not in parsed:
                raise ConfigError(f"{cls.__name__} needs the setting {name!r}: add {prefix}{name}=VALUE")
        source = cls(**{name: parsed.pop(name) for name in list(parsed) if fields[name].init})
    for name in dict.fromkeys(key.partition(".")[0] for key in within):
        holder = parsed.get(name, getattr(source, name))
        inner = {key.partition(".")[2]: value for key, value in within.items() if key.startswith(f"{name}.")}
        if isinstance(holder, Configurable):
            parsed[name] = build(f"{prefix}{name}.", holder, inner)
        elif holder is None or isinstance(holder, dict):
            parsed[name] = (holder or {}) | options.typed(inner)
        else:
            raise ConfigError(f"{prefix}{name} has no settings of its own: give it whole, as {prefix}{name}=VALUE")
    built = source.replace(**parsed) if parsed else copy.copy(source)
    vars(built)["_built"] = frozenset(settings_of(type(built)))
    return built


def _noting_keywords(init: Callable[..., None]) -> Any:
    """Wraps `__init__` to note its arguments as given, also those that a subclass's own `__init__` passes on."""

    @functools.wraps(init)
    def noting(self: Configurable, *arguments: Any, **values: Any) -> None:
        self._note_given(values)
        init(self, *arguments, **values)

    return noting
