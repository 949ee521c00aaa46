"""Builds an env from its name and its `env.KEY` settings."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium

from jaxrl import configurable
from jaxrl.config import options, preset, swallowing
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import Rule, Setting, literal, settings_of
from jaxrl.config.registry import ENVS, split_adapter
from jaxrl.config.settings import WrapperSettings
from jaxrl.envs.adapters.gymnasium.host import Host
from jaxrl.envs.adapters.gymnasium.host_env import HostBatch, HostEnv
from jaxrl.envs.base import Env
from jaxrl.envs.batched import AutoReset, Batched
from jaxrl.envs.wrappers import wrapping
from jaxrl.upgrades.settings import ACTUATORS

AnyEnv = Env | HostEnv

WORKERS = Setting(int, 0, Rule("processes that step the envs; with 0 the trainer's own does", minimum=0, maximum=1024))
_FORMER = ACTUATORS.removeprefix("env.")


def make_env(name: str, values: Mapping[str, Any], given: Any = None) -> tuple[AnyEnv, dict[str, Any]]:
    """Returns the env, and the plain data that builds it again. `given` is what `name` stands for, if at hand."""
    if _FORMER in values:
        from jaxrl.upgrades import actuators

        return actuators.made_with(lambda others: make_env(name, others, given), values)
    return wrapping.made_with(lambda own: _make_bare(name, own, given), values)


def _make_bare(name: str, values: Mapping[str, Any], given: Any) -> tuple[AnyEnv, dict[str, Any]]:
    adapter, rest = split_adapter(name)
    if adapter in ("gymnax", "brax", "playground"):
        chosen = options.typed(values)
        return importlib.import_module(f"jaxrl.envs.adapters.{adapter}").make(rest, chosen), options.stored(chosen)
    source = None if adapter else _source(name, given)
    is_class = isinstance(source, type) and issubclass(source, Env)
    if is_class and (missing := sorted(source.__abstractmethods__)):  # type: ignore[union-attr]
        raise ConfigError(f"env {name!r} lacks {', '.join(missing)}: an Env must define them")
    if is_class or isinstance(source, AnyEnv):
        env = configurable.build("env.", source, values)
        return env, configurable.stored_settings(env)
    return _from_function(name, source, values)


def declaration(name: str, given: Any = None) -> Any:
    """Returns the class or function whose fields or arguments are the `env.KEY` settings, if there is one."""
    adapter, rest = split_adapter(name)
    if adapter == "gymnasium":
        from jaxrl.envs.adapters.gymnasium.registry import creator

        return creator(rest)
    source = None if adapter else _source(name, given)
    return type(source) if isinstance(source, AnyEnv) else source if callable(source) else None


def swallowed(name: str, values: Mapping[str, Any], given: Any, env: AnyEnv, keys: Collection[str]) -> dict[str, str]:
    """Returns those of the `keys` that vanished into `**kwargs` when `make_env` made `env`, each with the fix."""
    function = declaration(name, given) if keys else None
    if function is None or (isinstance(function, type) and issubclass(function, configurable.Configurable)):
        return {}
    (env, wrappers), ours = wrapping.taken_apart(env), settings_of(WrapperSettings)
    ones = [key for key in ours if literal(values.get(key)) == 1]  # These ask for nothing.
    values = {key: value for key, value in values.items() if key not in ("workers", _FORMER, *wrappers, *ones)}
    typed = {} if isinstance(env, HostEnv) else options.typed(values, function)
    make = functools.partial(env.host.make if isinstance(env, HostEnv) else function, **typed)
    found = {}
    for key in filter(values.__contains__, keys):
        (argument,) = options.typed({key: None}, function)
        if swallowing.goes_to_kwargs(function, argument) and swallowing.vanishes(make, argument, key in ours):
            fix = f"make the env with a function that has no **kwargs, and jaxrl does {key} for it"
            found[key] = (
                f"in {name}, which takes it among its **kwargs and never uses it:"
                f" {fix if key in ours else 'remove it, or correct its name'}"
            )
    return found


def preset_name(name: str, given: Any = None) -> str:
    """Returns the name by which a preset knows an env. A subclass of one of ours gets that one's preset."""
    source = declaration(name, given) if ":" in name and not split_adapter(name)[0] else None
    return preset.family_of(source, ENVS) or name


def on_host(env: AnyEnv) -> bool:
    return isinstance(env, HostEnv)


def batch(env: AnyEnv, num_envs: int, for_evaluation: bool = False) -> Batched:
    return HostBatch(env, num_envs, for_evaluation) if isinstance(env, HostEnv) else AutoReset(env, num_envs)


def session(env: AnyEnv) -> contextlib.AbstractContextManager[None]:
    """Spans a run. Within it, call `settle` after each program."""
    return env.host.session() if isinstance(env, HostEnv) else contextlib.nullcontext()


def settle(env: AnyEnv) -> None:
    """Raises what a host-stepped env raised, if it did. The program's results are then meaningless."""
    if isinstance(env, HostEnv):
        env.host.settle()


def _source(name: str, given: Any) -> Any:
    return ENVS.load(name) if given is None else given


def _from_function(name: str, factory: Any, values: Mapping[str, Any]) -> tuple[AnyEnv, dict[str, Any]]:
    """Makes an env with a user's function, or if `factory` is None, from Gymnasium's registry."""
    workers = WORKERS.parse("env.workers", values.get("workers", WORKERS.default))
    values = {key: value for key, value in values.items() if key != "workers"}
    make: Callable[[], Any]
    if factory is None:
        from jaxrl.envs.adapters.gymnasium.registry import recipe

        make, made, chosen = recipe(split_adapter(name)[1], values)
    elif callable(factory):
        chosen = options.typed(values, factory)
        make, made = functools.partial(factory, **chosen), options.call_with(factory, chosen, also=["workers"])
    else:
        raise ConfigError(f"env {name!r} is no class or function, but a {type(factory).__name__}")
    stored = options.stored(chosen, declaration(name, factory))
    if isinstance(made, gymnasium.Env):
        with contextlib.closing(made):
            return HostEnv(host=Host(make, made, workers)), {**stored, "workers": workers}
    if not isinstance(made, Env):
        raise ConfigError(f"env {name!r} must give a jaxrl.Env or one gymnasium.Env, not a {type(made).__name__}")
    if workers:
        raise ConfigError(f"env.workers is for Gymnasium envs, and {name!r} gives a JAX env: remove it")
    return made, stored
