"""Parses the settings whose types are known without JAX: the run's own, and the names of the env and the algorithm.

An `env.KEY` or an `algo.KEY` stays as it was given, since only its class can check it.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.config import sweeps
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import settings_of
from jaxrl.config.registry import ALGORITHMS, ENVS
from jaxrl.config.settings import (
    LaunchSettings,
    OriginSettings,
    PbtSettings,
    RunSettings,
    WrapperSettings,
    logger_names,
)
from jaxrl.config.sources import Flat, flatten
from jaxrl.config.sweeps import LISTED, Sweep

PINNED = "pinned"
"""Under this key, a sweep's config.yaml lists the settings that differ between its envs, algorithms or presets."""
OF_THE_RUN = {
    **settings_of(RunSettings),
    **settings_of(OriginSettings),
    **{f"pbt.{name}": setting for name, setting in settings_of(PbtSettings).items()},
}
_NAMES = {"env": ENVS, "algo": ALGORITHMS}


def parsed(given: Flat) -> Flat:
    """Returns the settings in their own types, and refuses an unknown key."""
    values = given | {key: _each(key, given[key], _NAMES[key].canonical) for key in _NAMES if key in given}
    for key, value in given.items():
        if key.partition(".")[0] in _NAMES or (key == LISTED and isinstance(value, Sweep)):
            continue
        if key == PINNED and isinstance(value, list) and all(isinstance(one, dict) for one in value):
            values[key] = [_pinned(flatten(one)) for one in value]
        elif key not in OF_THE_RUN:
            raise _unknown(key, values)
        elif key in settings_of(OriginSettings) and value is None:
            del values[key]
        elif key == "log":
            values[key] = logger_names(value)
        elif key in ("resume", "init_from"):  # A path may have commas.
            values[key] = OF_THE_RUN[key].parse(key, value)
        else:
            values[key] = _each(key, value, functools.partial(OF_THE_RUN[key].parse, key))
    return values


def with_sweeps(flat: Flat) -> Flat:
    """Turns what is under `sweep` into a `Sweep` at each setting, and parses each entry of one that is a list."""
    values = sweeps.marked(flat)
    if LISTED in values:
        if not all(isinstance(entry, Mapping) for entry in sweeps.entries(values)):
            raise sweeps.not_a_sweep()
        values[LISTED] = Sweep(tuple(map(_entry, sweeps.entries(values))))
    return values


def keys_of_our_algorithms() -> list[str]:
    """Returns every `algo.KEY`, to suggest one for an unknown key. This imports JAX."""
    return sorted({f"algo.{name}" for algo in ALGORITHMS.entries for name in settings_of(ALGORITHMS.load(algo))})


def _unknown(key: str, values: Flat) -> ConfigError:
    """`lr=` is more likely `algo.lr=` than a slip of the finger, so this looks among the algorithm's settings too."""
    algo = sweeps.entries(values)[0].get("algo", sweeps.each(values.get("algo", "ppo"))[0])
    others = settings_of(ALGORITHMS.load(algo)) if algo in ALGORITHMS.entries else {}
    known = ["env", "algo", "config", "trust", *settings_of(LaunchSettings), *OF_THE_RUN]
    known += [f"env.{key}"] if key in settings_of(WrapperSettings) else []
    return unknown("setting", key, [*known, *(f"algo.{name}" for name in others)])


def _entry(given: Mapping[str, Any]) -> Flat:
    entry = flatten(given)
    for key, value in entry.items():
        if key in _NAMES:
            entry[key] = _NAMES[key].canonical(value)
        elif key in OF_THE_RUN:
            entry[key] = OF_THE_RUN[key].parse(key, value)
        elif key.partition(".")[0] not in _NAMES:
            raise unknown("setting", key, [*_NAMES, *OF_THE_RUN, *keys_of_our_algorithms()])
        sweeps.check_key(key)
    return entry


def _pinned(values: Flat) -> Flat:
    for key in values:
        if key.partition(".")[0] not in _NAMES and key not in settings_of(RunSettings):
            raise ConfigError(f"`{PINNED}` holds settings of the env, the algo and the run, not {key!r}: remove it")
    return values


def _each(key: str, value: Any, parse: Callable[[Any], Any]) -> Any:
    """Parses one value, or each of a sweep's."""
    value = sweeps.of(key, value) if sweeps.has_commas(value) else value
    return sweeps.distinct(key, map(parse, value.values)) if isinstance(value, Sweep) else parse(value)
