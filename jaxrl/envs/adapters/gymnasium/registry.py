"""`gymnasium/ID`: finds a registered env, or says why it cannot be made. Workers import this, so it needs no JAX."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import Rule, Setting
from jaxrl.config.options import argument_names, call_with, typed
from jaxrl.config.registry import import_module


def recipe(name: str, values: Mapping[str, Any]) -> tuple[Callable[[], gymnasium.Env], gymnasium.Env, dict[str, Any]]:
    """Returns a function that makes the env `ID` or `module:ID`, one instance from it, and its options."""
    spec, declared_by = _find(name), creator(name)
    with _installed(name):
        options = typed(values, declared_by)
        if (limit := options.get("max_episode_steps")) is not None:
            options["max_episode_steps"] = Setting(int, 0, Rule(minimum=1)).parse("env.max_episode_steps", limit)
        example = call_with(functools.partial(_make, spec), options, declared_by, [*setting_names(name), "workers"])
    return functools.partial(_make, spec, **options), example, options


def setting_names(name: str) -> list[str]:
    """Returns the arguments that the env's class or function, its registration and `gymnasium.make` name."""
    return [*argument_names(creator(name)), *_find(name).kwargs, "max_episode_steps", "disable_env_checker"]


def creator(name: str) -> Any:
    """Returns the class or function that the env is registered with."""
    entry_point = _find(name).entry_point
    with _installed(name):
        return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _find(name: str) -> EnvSpec:
    module, _, id_ = name.rpartition(":")
    if module:
        import_module(module, f"env 'gymnasium/{name}'")
    if id_ not in gymnasium.registry:
        newest_last = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
        if unversioned := [spec.id for spec in newest_last if spec.id.rpartition("-v")[0].lower() == id_.lower()]:
            raise ConfigError(f"env 'gymnasium/{name}' needs a version: did you mean `gymnasium/{unversioned[-1]}`?")
        hint = unknown("env", f"gymnasium/{id_}", [f"gymnasium/{known}" for known in gymnasium.registry])
        raise ConfigError(f"{hint} (for one that a package registers, write gymnasium/package:ID)")
    return gymnasium.registry[id_]


@contextlib.contextmanager
def _installed(name: str) -> Iterator[None]:
    try:
        yield
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise ConfigError(f"env 'gymnasium/{name}' needs a package that is missing: {error}") from None


def _make(spec: EnvSpec, **options: Any) -> gymnasium.Env:
    with contextlib.ExitStack() as stack:
        if str(spec.entry_point).startswith("gymnasium.envs.mujoco."):
            from jaxrl.physics.models import quietly

            stack.enter_context(quietly())  # Its half-cheetah model draws a deprecation warning.
        return gymnasium.make(spec, **options)
