"""The base class of envs and algorithms: a frozen dataclass of settings that is also a pytree."""

import copy
import dataclasses
import typing
from collections.abc import Iterable
from typing import Any, Self, dataclass_transform

import jax

from jaxrl.config.errors import unknown
from jaxrl.config.fields import settings_of


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Configurable:
    """Each subclass becomes a frozen, keyword-only dataclass and a pytree.

    Fields annotated `float` or `jax.Array` are its leaves: they are traced, so a new value needs no new compile. All
    other fields are static, and must be hashable.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        kinds = typing.get_type_hints(cls)
        names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
        traced = [name for name in names if kinds[name] in (float, jax.Array)]
        static = [name for name in names if name not in traced]

        def flatten(self: "Configurable") -> tuple[list[Any], tuple[Any, ...]]:
            leaves = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in traced]
            return leaves, tuple(getattr(self, name) for name in static)

        def unflatten(fixed: tuple[Any, ...], leaves: Iterable[Any]) -> "Configurable":
            self = object.__new__(cls)  # Leaves may be any object here, so nothing is checked.
            vars(self).update(zip([*static, *traced], [*fixed, *leaves], strict=True), _given=frozenset(names))
            return self

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def __new__(cls, *_: Any, **values: Any) -> Self:
        self = object.__new__(cls)
        vars(self)["_given"] = frozenset()
        self._note_given(values)
        return self

    def __post_init__(self) -> None:
        for name, setting in settings_of(type(self)).items():
            if not isinstance(getattr(self, name), jax.Array):
                vars(self)[name] = setting.parse(name, getattr(self, name))

    def replace(self, **values: Any) -> Self:
        """A copy with some fields changed."""
        changed = copy.copy(self)
        changed._note_given(values)
        vars(changed).update(values)
        changed.__post_init__()
        return changed

    def _note_given(self, names: Iterable[str]) -> None:
        fields = [field.name for field in dataclasses.fields(self)]  # type: ignore[arg-type]
        for name in names:
            if name not in fields:
                raise unknown("setting", name, fields)
        vars(self)["_given"] |= set(names)


def settings(instance: Configurable) -> dict[str, Any]:
    """The value of every setting."""
    return {name: getattr(instance, name) for name in settings_of(type(instance))}


def given_settings(instance: Configurable) -> dict[str, Any]:
    """The settings that the caller passed, which win over a preset's."""
    return {name: value for name, value in settings(instance).items() if name in vars(instance)["_given"]}
