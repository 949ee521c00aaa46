"""Refuses a setting that the user gave and that has no effect.

An env or an algorithm declares such settings in `idle_settings`. A user's subclass that has methods may read an
inherited float setting, or stop reading one, so for those a trace of the program tells. What comes from a preset, a
class or a stored run is never refused.
"""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from jaxrl import configurable
from jaxrl.algorithms.base import Algorithm, Spec
from jaxrl.config import equality
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import settings_of
from jaxrl.config.preset import family_of
from jaxrl.config.request import Request, section
from jaxrl.config.settings import OriginSettings, checkpoint_interval
from jaxrl.config.sweeps import listed_keys
from jaxrl.configurable import subclasses
from jaxrl.envs import loading
from jaxrl.envs.wrappers import jax_wrapper
from jaxrl.loop import dependence
from jaxrl.trainer import own_classes
from jaxrl.trainer.plan import Plan, Population

_Reasons = Mapping[str, str]
"""For each key that has no effect, the words that complete "KEY has no effect"."""
_NEEDED_TO_OPEN = ("device", "physics", "num_devices", "total_steps", "target_return")
"""A resume may change these even if nothing is left to train: they say where the run opens, and whether it is done."""


def check(plan: Plan, request: Request, among: Collection[str] | None = None) -> None:
    """Refuses a key of the `request` that has no effect on any member. `among` are the keys that a resume changes."""
    keys = _given(request, among)
    _refuse(reasons for population in plan.populations for reasons in _declared(population, request, keys))
    for population in plan.populations:
        own_classes.check(population.unplaced_env, new=not request.origins, population=population)


def check_env(request: Request, env: loading.AnyEnv, given: Any) -> None:
    """Does the same for an env that is made without a run. `given` is the object that stood for its name, if any."""
    keys = [key for key in _given(request) if not _restates(request, key, jax_wrapper.bare(env), {})]
    if names := _names(keys):
        swallowed = loading.swallowed(request.env, request.env_values, given, env, names)
        found = _prefixed("env.", swallowed | _idle_in(jax_wrapper.bare(env)))
        _refuse([{key: reason for key, reason in found.items() if key in keys}])
    own_classes.check(env, new=not request.origins)


def check_by_tracing(plan: Plan, among: Collection[str] | None = None) -> None:
    """Refuses one of our float settings that a user's subclass has inherited, and that its program never reads."""
    keys = _given(plan.request, among)
    if not plan.request.get("debug"):
        _refuse(_traced(population, plan.request, keys) for population in plan.populations)


def warn_without_folder(request: Request) -> None:
    """It is no error, since one trainer may be run with a folder and without, and both runs are right."""
    key = "checkpoint_every"
    if request.gave(key) and any(checkpoint_interval(request.get(key))) and not _restates(request, key, None, {}):
        warnings.warn(f"this run writes no checkpoints, whatever {key} says: for those, use run(out=DIR)", stacklevel=5)


def check_resume(plan: Plan, changed: Collection[str], has_begun: bool, is_finished: bool) -> None:
    """Refuses a change that comes too late. The run `has_begun` if every member has a state to go on from."""
    keys = _given(plan.request, changed)
    if is_finished and (late := [key for key in keys if key not in _NEEDED_TO_OPEN]):
        _refuse([{late[0]: "on a run that has finished: raise total_steps too, or remove it"}])
    check(plan, plan.request, changed)
    if has_begun:
        fix = "on a resume, since only the start of a run reads it: remove it, or start a new run"
        _refuse([{key: fix for key in keys if key in settings_of(OriginSettings)}])
        _refuse(_read_only_at_first(population, keys, fix) for population in plan.populations)
    else:
        check_by_tracing(plan, changed)


def _refuse(members: Iterable[_Reasons]) -> None:
    """Takes, for each member, the keys that it gets. One that has an effect on that member has no words."""
    idle: dict[str, str] = {}
    for reasons in members:
        idle |= {key: reason and idle.get(key, reason) for key, reason in reasons.items()}
    for key, reason in idle.items():
        if reason:
            raise ConfigError(f"{key} has no effect {reason}")


def _given(request: Request, among: Collection[str] | None = None) -> list[str]:
    keys = sorted({*request.values, *listed_keys(request.values)})
    return [key for key in keys if request.gave(key) and (among is None or key in among)]


def _asked(population: Population, request: Request, keys: Iterable[str]) -> list[str]:
    """Returns those keys of the env and the algorithm that this population gets, and that the user has chosen."""
    parts = {"env": jax_wrapper.bare(population.unplaced_env), "algo": population.algo}
    own = [key for key in keys if key in population.request.values and key.partition(".")[0] in parts and "." in key]
    return [
        key
        for key in own
        if key in population.members[0].overrides
        or not _restates(request, key, parts[key.partition(".")[0]], population.preset_values)
    ]


def _restates(request: Request, key: str, part: Any, preset: Mapping[str, Any]) -> bool:
    """Returns whether a file only has the value that the setting has anyway."""
    if key not in request.from_file:
        return False
    if "." not in key:
        return bool(request.get(key) == Request({}).get(key))
    name = key.partition(".")[2]
    if not (isinstance(part, configurable.Configurable) and (setting := settings_of(type(part)).get(name))):
        return False
    usual = (setting.parse(key, one) for one in (setting.default, preset.get(key, setting.default)))
    return any(equality.same(setting.parse(key, getattr(part, name)), one) for one in usual)


def _declared(population: Population, request: Request, keys: Iterable[str]) -> Iterator[_Reasons]:
    """Yields the reasons of one member after another, until each key is known to have an effect."""
    asked = _asked(population, request, keys)
    env, given = population.unplaced_env, population.objects.env
    own = jax_wrapper.bare(env)
    swallowed = loading.swallowed(population.request.env, population.request.env_values, given, env, _names(asked))
    for member in population.members:
        if not asked:
            return
        found = _prefixed("env.", swallowed | _idle_in(own.replace(**member.env_values) if member.env_values else own))
        if not population.settings.debug:  # That shrinks the algorithm's sizes.
            found |= _prefixed("algo.", in_algo(member.algo, population.spec))
        yield {key: found.get(key, "") for key in asked}
        asked = [key for key in asked if key in found]


def _idle_in(env: configurable.Configurable) -> dict[str, str]:
    """Returns an env's idle settings, and those of each env that it holds in a field."""
    found = dict(env.idle_settings())
    for name, inner in vars(env).items():
        if isinstance(inner, configurable.Configurable):
            found |= _prefixed(f"{name}.", _idle_in(inner))
    return found


def in_algo(algo: Algorithm, spec: Spec) -> dict[str, str]:
    """Returns the settings that an algorithm declares idle, less the floats that are left to `check_by_tracing`."""
    idle = algo.idle_settings_on(spec)
    if not subclasses.has_own_methods(type(algo)):
        return idle
    ours, traced = settings_of(subclasses.nearest_of_ours(type(algo))), _inherited_floats("", algo)
    hint = f". If {type(algo).__name__} reads it, take it out of what its `idle_settings_on` returns"
    return {name: reason + (hint if name in ours else "") for name, reason in idle.items() if name not in traced}


def _traced(population: Population, request: Request, keys: Iterable[str]) -> _Reasons:
    asked, unread = _asked(population, request, keys), set()
    algo, env = population.algo, jax_wrapper.bare(population.unplaced_env)
    # Each trace takes a second, so the rate is not doubted in a variant of an algorithm of ours.
    doubted = _inherited_floats("algo.", algo).intersection(asked) - ({"algo.lr"} if family_of(type(algo)) else set())
    if doubted and subclasses.has_own_methods(type(algo)):
        unread |= doubted & dependence.never_read(population.start(population.members[0]), population.device)
    doubted = _inherited_floats("env.", env).intersection(asked)
    if doubted and subclasses.has_own_methods(type(env)):
        unread |= doubted & dependence.unread_by_env(jax_wrapper.bare(population.env), population.device)
    owners = {key: type(env if key.startswith("env.") else algo).__name__ for key in unread}
    reasons = {key: f"in {owner}, which never reads it: remove it" for key, owner in owners.items()}
    declared = _prefixed("algo.", algo.idle_settings_on(population.spec))
    return dict.fromkeys(asked, "") | {key: declared.get(key, reason) for key, reason in reasons.items()}


def _read_only_at_first(population: Population, keys: Iterable[str], fix: str) -> _Reasons:
    doubted = _inherited_floats("algo.", population.algo).intersection(keys)
    unread = dependence.unread_in_training(population.shapes, population.device) if doubted else ()
    return {key: fix if key in unread else "" for key in sorted(doubted)}


def _inherited_floats(prefix: str, part: Any) -> set[str]:
    """Returns the keys of the float settings that are ours. A user's own may serve what no trace shows."""
    declared = settings_of(subclasses.nearest_of_ours(type(part)))
    return {prefix + name for name, setting in declared.items() if setting.kind is float}


def _names(keys: Iterable[str]) -> list[str]:
    return list(section("env.", dict.fromkeys(keys)))


def _prefixed(prefix: str, reasons: _Reasons) -> dict[str, str]:
    return {prefix + name: reason for name, reason in reasons.items()}
