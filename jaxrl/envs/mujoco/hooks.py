"""Checks how a task overrides the hooks, the methods of `MujocoTask` with the mark `@hook`, and what they return."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.configurable import subclasses

Method = TypeVar("Method", bound=Callable[..., Any])
_MARK = "_is_task_hook"


def hook(method: Method) -> Method:
    """Marks a method of a `MujocoTask` as overriding a hook, so that a misspelt name is an error. It is optional."""
    if not inspect.isfunction(method):
        raise ConfigError(f"@hook takes a plain method, not a {type(method).__name__}")
    setattr(method, _MARK, True)
    return method


def is_marked(member: Any) -> bool:
    return inspect.isfunction(member) and hasattr(member, _MARK)


def is_overridden(task: Any, name: str) -> bool:
    return len(subclasses.definers(type(task), name)) > 1


def check_marks(cls: type, base: type) -> None:
    """Refuses a marked method that is none of the hooks of `base`."""
    hooks = _hooks_of(base)
    for parent in cls.__mro__:
        for name, member in vars(parent).items():
            if is_marked(member) and name not in hooks and member.__name__ not in hooks:
                raise unknown(f"hook in {parent.__name__}", name, hooks)


@functools.cache
def check_overrides(cls: type, base: type) -> None:
    """Refuses a hook's name on what cannot be that hook."""
    for name, default in _hooks_of(base).items():
        _check_override(cls, name, list(inspect.signature(default).parameters))


def _hooks_of(base: type) -> dict[str, Any]:
    return {name: member for name, member in vars(base).items() if is_marked(member)}


def _check_override(cls: type, name: str, arguments: list[str]) -> None:
    winner, *hidden = subclasses.definers(cls, name)
    mixins = [parent for parent in hidden if not subclasses.is_built_in(parent)]
    if mixins and subclasses.is_built_in(winner):
        raise ConfigError(
            f"{mixins[0].__name__}.{name} would never be called, since {winner.__name__}.{name} comes before it: list"
            f" {mixins[0].__name__} first among the parents of {cls.__name__}"
        )
    member, is_field = vars(winner)[name], name in vars(cls)["__dataclass_fields__"]
    if is_field or not callable(getattr(cls, name)) or (inspect.isfunction(member) and not _takes(member, arguments)):
        raise ConfigError(
            f"{(cls if is_field else winner).__name__}.{name} has the name of a hook, so it must be a method, and must"
            f" take ({', '.join(arguments)}). If it is not meant as that hook, rename it"
        )


def _takes(method: Callable[..., Any], arguments: list[str]) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True


def arrays(name: str, given: Any) -> dict[str, Any]:
    """Returns what the hook `name` gave, which must be a dictionary, with arrays for its numbers."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"`{name}` must return a dictionary of arrays, not a {type(given).__name__}")
    return jax.tree.map(jnp.asarray, dict(given))


def flag(name: str, given: Any) -> jax.Array:
    if given is None:
        raise ConfigError(f"`{name}` must return true or false, and it returns nothing")
    return jnp.asarray(given)
