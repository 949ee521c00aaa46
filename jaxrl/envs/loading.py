"""Builds an env from its name and its `env.KEY` settings."""

import contextlib
import dataclasses
import functools
import importlib
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from jaxrl import configurable
from jaxrl.config import kept, options, preset
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import Rule, Setting
from jaxrl.config.registry import ENVS, split_adapter
from jaxrl.envs import kwargs
from jaxrl.envs.adapters import foreign, objects
from jaxrl.envs.adapters.gymnasium import registry
from jaxrl.envs.adapters.gymnasium.host import Host
from jaxrl.envs.adapters.gymnasium.host_env import HostBatch, HostEnv
from jaxrl.envs.adapters.gymnasium.pools import PoolHost
from jaxrl.envs.base import Env
from jaxrl.envs.batched import AutoReset, Batched
from jaxrl.envs.wrappers import wrapping
from jaxrl.envs.wrappers.jax_wrapper import bare, with_bare
from jaxrl.upgrades.settings import ACTUATORS

AnyEnv = Env | HostEnv

WORKERS = Setting(int, 0, Rule("processes that step the envs; with 0 the trainer's own does", minimum=0, maximum=1024))
_FORMER = ACTUATORS.removeprefix("env.")
_OURS = ("workers", kwargs.NAME, _FORMER, kept.KEY)
"""These settings never reach an env."""


def make_env(name: str, values: Mapping[str, Any], given: Any = None) -> tuple[AnyEnv, dict[str, Any]]:
    """Returns the env, and the plain data that builds it again. `given` is what `name` stands for, if at hand."""
    if kept.KEY in values:
        with kept.in_runs(values[kept.KEY]):
            return make_env(name, {key: value for key, value in values.items() if key != kept.KEY}, given)
    if _FORMER in values:
        from jaxrl.upgrades import actuators

        return actuators.made_with(lambda others: make_env(name, others, given), values)
    own, vouched = {key: value for key, value in values.items() if key != kwargs.NAME}, kwargs.vouched(values)
    ours = {key: own.pop(key) for key in wrapping.NAMES if key in own and key not in _own_names(name, given, vouched)}
    env, stored = _make_bare(name, own, given)
    if ours:
        env = wrapping.wrap(env, options.typed(ours))
        stored |= {key: value for key, value in wrapping.taken_apart(env)[1].items() if key in ours}
    return env, stored | ({kwargs.NAME: list(vouched)} if vouched else {})


def _own_names(name: str, given: Any, vouched: Collection[str]) -> list[str]:
    """Returns the settings that are an env's own: those that it names, and the `vouched` ones if it has `**kwargs`."""
    (adapter, rest), source = split_adapter(name), declaration(name, given)
    if source is None:  # The other suites check their own settings, and only this one shares a name with ours.
        return ["action_repeat"] if adapter == "playground" else []
    if isinstance(source, type) and issubclass(source, configurable.Configurable):
        return [field.name for field in dataclasses.fields(source)]  # type: ignore[arg-type]
    named = registry.setting_names(rest) if adapter else options.argument_names(source)
    return [*named, *vouched] if options.has_kwargs(source) else named


def _make_bare(name: str, values: Mapping[str, Any], given: Any) -> tuple[AnyEnv, dict[str, Any]]:
    adapter, rest = split_adapter(name)
    if adapter and adapter != "gymnasium":
        chosen = options.typed(values)
        return importlib.import_module(f"jaxrl.envs.adapters.{adapter}").make(rest, chosen), options.stored(chosen)
    source = None if adapter else _source(name, given)
    is_class = isinstance(source, type) and issubclass(source, Env)
    if is_class and (missing := sorted(source.__abstractmethods__)):  # type: ignore[union-attr]
        raise ConfigError(f"env {name!r} lacks {', '.join(missing)}: an Env must define them")
    if is_class or isinstance(source, AnyEnv):
        env = configurable.build("env.", source, values, also=[f"env.{key}" for key in wrapping.NAMES])
        return env, configurable.stored_settings(env)
    if adapter or callable(source):
        return _from_function(name, source, values)
    chosen = options.typed(values)
    return _from_object(name, source, chosen, make=None), options.stored(chosen)


def declaration(name: str, given: Any = None) -> Any:
    """Returns the class or function whose fields or arguments are the `env.KEY` settings, if there is one."""
    adapter, rest = split_adapter(name)
    if adapter == "gymnasium":
        return registry.creator(rest)
    source = None if adapter else _source(name, given)
    return type(source) if isinstance(source, AnyEnv) else source if callable(source) else None


def swallowed(name: str, values: Mapping[str, Any], given: Any, env: AnyEnv, keys: Collection[str]) -> dict[str, str]:
    """Returns those of the `keys` that went to `**kwargs` and do not show in `env`, each with the cause and the fix."""
    if not keys:
        return {}
    vouched, function, found = kwargs.vouched(values), declaration(name, given), {}
    named, set_here = _own_names(name, given, vouched), {key.partition(".")[0] for key in values}
    if idle := [key for key in vouched if key not in named or key not in set_here]:
        found[kwargs.NAME] = f"for {idle[0]}, unless env.{idle[0]} is set and the env has **kwargs: remove that name"
    if not options.has_kwargs(function):
        return found
    accounted_for = {*named, *options.escaped(dict.fromkeys(named)), *wrapping.NAMES, *_OURS}
    rest = {key: value for key, value in values.items() if key.partition(".")[0] not in accounted_for}
    made = wrapping.taken_apart(env)[0]
    for argument, value in options.typed(rest, function).items():
        if not kwargs.has_arrived(made.host.example if isinstance(made, HostEnv) else made, argument, value):
            words = (
                f"that can be seen: {name} takes it only among its **kwargs, and the env does not have it. Correct its"
                f" name, or name it in the signature. If the env does read it, add env.{kwargs.NAME}=[{argument}]"
            )
            found |= {key: words for key in keys if key.partition(".")[0] in options.escaped({argument: value})}
    return found


def preset_name(name: str, given: Any = None, made: AnyEnv | None = None) -> str:
    """Returns the name by which a preset knows an env. A subclass of one of ours gets that one's preset."""
    if isinstance(own := wrapping.taken_apart(made)[0], Env) and own._preset_name:
        return own._preset_name
    source = declaration(name, given) if ":" in name and not split_adapter(name)[0] else None
    return preset.family_of(source, ENVS) or name


def for_scoring(env: AnyEnv) -> AnyEnv:
    """Returns the env that evaluations play."""
    is_other = isinstance(own := bare(env), Env) and own._for_scoring() is not own
    return with_bare(env, lambda own: own._for_scoring()) if is_other else env


def episodes_for(env: AnyEnv, count: int) -> int:
    """Rounds a number of evaluation episodes up, so that each of the env's cases is played equally often."""
    cases = own._cases if isinstance(own := bare(env), Env) else 1
    return -(-count // cases) * cases


def on_host(env: AnyEnv) -> bool:
    return isinstance(env, HostEnv)


def pool_size(env: AnyEnv) -> int:
    """Returns the size of a vector env, and 0 for any other env."""
    return env.host.pool_size if isinstance(env, HostEnv) else 0


def can_stagger(env: AnyEnv) -> bool:
    return isinstance(own := wrapping.taken_apart(env)[0], Env) and own._step_counter is not None


def batch(env: AnyEnv, num_envs: int, for_evaluation: bool = False, staggered: bool = False) -> Batched:
    if isinstance(env, HostEnv):
        return HostBatch(env, num_envs, for_evaluation)
    if for_evaluation and 0 < num_envs < (cases := episodes_for(env, 1)):
        warnings.warn(f"eval_episodes={num_envs} plays only some of the {cases} clips: raise it", stacklevel=1)
    return AutoReset(env, num_envs, staggered=staggered and can_stagger(env))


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
    further: dict[str, Any] = {}
    if factory is None:
        make, made, chosen = registry.recipe(split_adapter(name)[1], values)
    else:
        chosen = options.typed(values, factory)
        if not options.has_kwargs(factory):  # These may be for the object that it gives, as gymnax's parameters are.
            further = {key: one for key, one in chosen.items() if key not in options.argument_names(factory)}
        own = {key: one for key, one in chosen.items() if key not in further}
        make, made = functools.partial(factory, **own), options.call_with(factory, own, also=["workers"])
        if further and not objects.takes(made, further):
            options.call_with(factory, chosen, also=["workers"])  # It refuses them.
    stored = options.stored(chosen, declaration(name, factory))
    if isinstance(made, gymnasium.Env) and not isinstance(made, VectorEnv):
        with contextlib.closing(made):
            return HostEnv(host=Host(make, made, workers)), {**stored, "workers": workers}
    env = made if isinstance(made, Env) else _from_object(name, made, further, make)
    if workers:
        kind = "a vector env, which steps its instances itself" if on_host(env) else "a JAX env"
        raise ConfigError(f"env.workers is for Gymnasium envs, and {name!r} gives {kind}: remove it")
    return env, stored


def _from_object(name: str, given: Any, chosen: Mapping[str, Any], make: Callable[[], Any] | None) -> AnyEnv:
    """Adapts another library's env. `make` is the function that it came from, if any."""
    if isinstance(given, VectorEnv):
        foreign.refuse_settings(chosen)
        return HostEnv(host=PoolHost(given, make))
    return objects.adapted(given, chosen, name)
