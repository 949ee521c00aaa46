"""Finds what a user's env or algorithm has, or lacks, that its author may count on and that a run would pass over."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

from gymnasium import spaces

from jaxrl import configurable
from jaxrl.config import sb3_names
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import settings_of
from jaxrl.config.settings import RunSettings
from jaxrl.configurable import subclasses
from jaxrl.envs import loading
from jaxrl.envs.adapters.gymnasium import conversion
from jaxrl.envs.mujoco import hooks
from jaxrl.envs.wrappers import wrapping


def check(env: loading.AnyEnv, algo_class: type | None, new: bool) -> None:
    """Refuses each of these for a `new` run. A stored run goes on as it was trained, with a warning."""
    env = wrapping.taken_apart(env)[0]
    for problem in (*_unmarked_hooks(env), *(_unread_names(algo_class) if algo_class else ())):
        if new:
            raise ConfigError(problem)
        warnings.warn(problem, stacklevel=1)
    if new and loading.on_host(env):
        _check_first_observation(env)


def _unmarked_hooks(env: Any) -> Iterator[str]:
    """Looks at a task, and at each that a wrapper holds in a field."""
    if isinstance(env, hooks.Hooks):
        yield from hooks.unmarked(type(env))
    for inner in vars(env).values():
        if isinstance(inner, configurable.Configurable):
            yield from _unmarked_hooks(inner)


def _unread_names(algo_class: type) -> Iterator[str]:
    """Finds a class attribute such as `learning_rate`, which looks like a setting but which no method reads."""
    ours = settings_of(subclasses.nearest_of_ours(algo_class))
    valid = {*ours, *settings_of(RunSettings)}
    for parent in subclasses.own_classes(algo_class):
        for name in sorted(vars(parent).keys() - ours.keys()):
            meant = name if name in settings_of(RunSettings) else sb3_names.hint(name, valid)
            is_value = isinstance(vars(parent)[name], int | float | str | tuple | list | dict)
            if meant in valid and is_value and not subclasses.mentions(algo_class, name):
                where = "in the class" if meant in ours else "as a setting of the run"
                yield f"no method reads {parent.__name__}.{name}: set `{meant}` {where}"


def _check_first_observation(env: Any) -> None:
    """Finds keys that the space lacks, and floats for bytes, before anything is compiled."""
    has_bytes = any(part.dtype == "uint8" for part in env.host.layout.parts)
    if not (has_bytes or isinstance(env.observation_space, spaces.Dict | spaces.Tuple)):
        return
    with contextlib.closing(env.host.make()) as instance:
        result = instance.reset(seed=0)
    with contextlib.suppress(LookupError, TypeError):  # The run itself says what is wrong with such a result.
        env.host.layout.refuse_undeclared(result[0])
    if has_bytes:
        conversion.stacked(env.host.layout, [conversion.of_reset(env.host.layout, result)])
