"""Merges and checks the settings. Each of these wins over those before: defaults, preset, config file, overrides."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from jaxrl.config import paths, preset, sources, sweeps
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import parse_all, settings_of
from jaxrl.config.registry import ALGORITHMS, ENVS
from jaxrl.config.settings import (
    NO_TARGET,
    LaunchSettings,
    OriginSettings,
    PbtSettings,
    RunSettings,
    WrapperSettings,
    checkpoint_interval,
    logger_names,
)
from jaxrl.config.sources import Automatic, Origin
from jaxrl.config.sweeps import LISTED, Sweep

PINNED = "pinned"
"""Under this key, a sweep's config.yaml lists the settings that differ between its envs, algorithms or presets."""
PINNED_BY = ("env", "algo", "preset")
ORIGINS, AUTOMATIC = "origins", "automatic"
"""If settings came from stored runs, `Request.values` has a tuple of `Origin` and an `Automatic` under these keys.

They are kept among the values so that a request which is made from another's values cannot lose them.
"""
_NEWER_THAN_SOME_RUNS = tuple(
    f"algo.{name}"
    for name in (
        *("precondition", "action_penalty", "layer_norm", "kernel_decay", "replay_reward_scale"),
        *("num_critics", "actor_interval", "decay_last_layer"),
    )
)
"""A stored run that lacks one of these trained with its default, so today's preset must not fill it in."""
_NOT_FOR_SUBCLASSES = ("algo.num_critics", "algo.actor_interval")
"""A user's subclass may count on two critics or have its own gradient step, so a preset leaves these alone there."""


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user asked for, with the names and the run's own settings checked. Reading one imports no JAX."""

    values: sources.Flat  # It has only the settings that were given. The value of a swept one is a `Sweep`.
    launch: LaunchSettings = dataclasses.field(default_factory=LaunchSettings)
    """Only the command line uses these: the library writes when asked, and starts no processes."""
    typed: frozenset[str] | None = None
    """The keys that came from the command line or a call, and not from a file. None stands for all."""
    is_winner: bool = False
    """Whether the file is a search's best.yaml, whose settings the user has not chosen."""
    unchosen: frozenset[str] = frozenset()
    """The keys that an object from another run has brought along."""

    @classmethod
    def read(
        cls, overrides: Mapping[str, Any], file: str | os.PathLike[str] | None = None, launching: bool = False
    ) -> "Request":
        values = gathered(overrides, file, launching)
        if not isinstance(values.get("out"), str | None):
            raise ConfigError(f"out takes the path of one folder, not {values['out']!r}")
        launch = {key: values.pop(key) for key in settings_of(LaunchSettings) if key in values}
        for key in ("env", "algo"):
            if key in values:
                values[key] = _parsed(key, values[key], _NAMES[key].canonical)
        typed = frozenset(sweeps.marked(sources.flatten(overrides)))
        is_winner = file is not None and sources.is_winner(paths.local(file))
        request = cls(values, LaunchSettings(**parse_all("", LaunchSettings, launch)), typed, is_winner)
        request._parse()
        request._check()
        return request

    @property
    def env(self) -> str:
        """Returns the env's name, or the first name if the env is swept."""
        return str(self.first("env"))

    @property
    def algo(self) -> str:
        return str(self.first("algo") or "ppo")

    @property
    def pbt(self) -> PbtSettings:
        return PbtSettings(**section("pbt.", self.values))

    @property
    def seeds(self) -> tuple[int, ...]:
        seed = self.get("seed")
        return seed.values if isinstance(seed, Sweep) else tuple(range(seed, seed + self.get("num_seeds")))

    @property
    def env_values(self) -> dict[str, Any]:
        """Returns the `env.KEY` settings by KEY. They are not checked yet, because only the env can do that."""
        return section("env.", self.values)

    @property
    def origins(self) -> tuple[Origin, ...]:
        return tuple(self.values.get(ORIGINS, ()))

    def get(self, key: str) -> Any:
        """Returns the given value or the default of a run's setting. It ignores the preset: see `resolve`."""
        return self.values.get(key, _OWN[key].default)

    def gave(self, key: str) -> bool:
        """Returns whether the user gave a setting, and no preset, stored run or search."""
        if key in sweeps.listed_keys(self.values):
            key = LISTED
        is_theirs = key not in self.unchosen and (not self.is_winner or self.typed is None or key in self.typed)
        return key in self.values and is_theirs and all(key in origin.given for origin in self.origins)

    def first(self, key: str) -> Any:
        """Returns the value that is given for the first member, or None."""
        return sweeps.entries(self.values)[0].get(key, sweeps.each(self.values.get(key))[0])

    def over(self, stored: "Request", run: Path) -> "Request":
        """Returns this request, with the settings that it does not give taken from `stored`, the request of `run`."""
        origins = (*self.origins, Origin(run, frozenset(self.values)))
        merged = dataclasses.replace(self, values=_merged(stored.values, self.values) | {ORIGINS: origins})
        merged._check()
        return merged

    def overridden(self, overrides: Mapping[str, Any]) -> "Request":
        """Returns a copy with some settings replaced. The new values must be parsed already."""
        return dataclasses.replace(self, values=_merged(self.values, dict(overrides)))

    def choose(self, overrides: Mapping[str, Any]) -> "Request":
        """Returns the request for one combination of a sweep's values, with the first seed."""
        return Request.read(with_pinned({**self.with_entry(overrides).values, "seed": self.seeds[0]}))

    def with_entry(self, entry: Mapping[str, Any]) -> "Request":
        """Returns the request with these settings in place of its list. Whoever gave the list gave them too."""
        values = {key: value for key, value in self.values.items() if key != LISTED} | dict(entry)
        from_list = {key for key in entry if not isinstance(self.values.get(key), Sweep)}
        if self.origins:
            values[ORIGINS] = tuple(
                Origin(one.path, one.given | from_list) if LISTED in one.given else one for one in self.origins
            )
        return dataclasses.replace(self, values=values)

    def resolve(
        self, algo_class: type, platform: str, written: Collection[str] = (), env: str = ""
    ) -> tuple[RunSettings, dict[str, Any]]:
        """Applies the preset, and returns the run's settings and the values for the algorithm's.

        `written` names the algorithm's settings to which its class gives a value that the preset must leave alone.
        `env` is the env whose preset to take, if not the one that was asked for.
        """
        values = self.preset_values(algo_class, platform, written, env) | self.values
        own = parse_all("", RunSettings, {key: values[key] for key in settings_of(RunSettings) if key in values})
        declared = settings_of(algo_class)
        algo = {
            name: declared[name].parse(f"algo.{name}", value) if name in declared else value
            for name, value in section("algo.", values).items()
        }
        return RunSettings(**own), algo

    def preset_values(self, algo_class: type, platform: str, written: Collection[str], env: str) -> sources.Flat:
        """Returns what the preset sets, as text. It takes the arguments of `resolve`."""
        own_optimizer = "optimizer" in written or bool(self.values.get("algo.optimizer"))
        family = family_of(algo_class) or self.algo
        values = preset.read(self.get("preset"), family, env or self.env, platform, own_optimizer)
        values = {key: value for key, value in values.items() if key not in {f"algo.{name}" for name in written}}
        if self.algo not in ALGORITHMS.entries:
            values = {key: value for key, value in values.items() if key not in _NOT_FOR_SUBCLASSES}
        if self.origins:
            values = {key: value for key, value in values.items() if key not in _NEWER_THAN_SOME_RUNS}
        return values

    def _parse(self) -> None:
        values = self.values
        for key in [key for key in values if key.partition(".")[0] not in ("env", "algo")]:
            if key == PINNED and isinstance(values[key], list) and all(isinstance(one, dict) for one in values[key]):
                values[key] = [_pinned(sources.flatten(one)) for one in values[key]]
            elif key in (ORIGINS, AUTOMATIC, LISTED) and _is_remembered(values[key]):
                continue
            elif key not in _OWN:
                # `lr=` is more likely `algo.lr=` than a slip of the finger, so look there too.
                others = settings_of(ALGORITHMS.load(self.algo)) if self.algo in ALGORITHMS.entries else {}
                known = ["env", "algo", "config", *settings_of(LaunchSettings), *_OWN]
                known += [f"env.{key}"] if key in settings_of(WrapperSettings) else []
                raise unknown("setting", key, [*known, *(f"algo.{name}" for name in others)])
            elif key in settings_of(OriginSettings) and values[key] is None:
                del values[key]
            elif key == "log":
                values[key] = logger_names(values[key])
            elif key in ("resume", "init_from"):  # A path may have commas.
                values[key] = _OWN[key].parse(key, values[key])
            else:
                values[key] = _parsed(key, values[key], lambda value, key=key: _OWN[key].parse(key, value))

    def _check(self) -> None:
        values, seed = self.values, self.get("seed")
        has_env = "env" in values or all("env" in entry for entry in sweeps.entries(values))
        if not has_env and self.get("resume") in ("", "auto"):
            raise ConfigError("no env is given: add one from `jaxrl list`, such as env=hopper")
        if isinstance(seed, Sweep) and self.get("num_seeds") > 1:
            raise ConfigError("num_seeds counts up from one seed, and seed lists several: remove one of the two")
        sweeps.check_list_and_grid(values)
        sweeps.check_size(sweeps.count(values))
        if not self.get("eval_episodes") and (self.pbt.every or self.get("target_return") != NO_TARGET):
            key = "pbt.every" if self.pbt.every else "target_return"
            raise ConfigError(f"{key} needs episodes to evaluate: raise eval_episodes from 0")
        # A folder that is to be resumed may yet bring pbt.every.
        if not self.pbt.every and (self.get("resume") in ("", "auto") or self.origins):
            for key in filter(self.gave, ("pbt.factor", "pbt.fraction")):
                raise ConfigError(f"{key} is for population-based training: add pbt.every, above 0")
        if self.get("debug") and (sweeps.count(values) > 1 or self.get("resume")):
            raise ConfigError("debug=true is a new, small run of one member: leave out sweeps, num_seeds and resume")
        listed_seeds = [first + self.get("num_seeds") - 1 for first in sweeps.candidates(values, "seed")]
        _OWN["seed"].parse("the last seed", max([self.seeds[-1], *listed_seeds]))
        checkpoint_interval(self.get("checkpoint_every"))
        if not self.get("init_from") and (strays := values.keys() & {"member", "checkpoint"}):
            raise ConfigError(f"{min(strays)} picks the policy that init_from=DIR starts from: add that, or remove it")


_NAMES = {"env": ENVS, "algo": ALGORITHMS}
_OWN = {
    **settings_of(RunSettings),
    **settings_of(OriginSettings),
    **{f"pbt.{name}": setting for name, setting in settings_of(PbtSettings).items()},
}


def family_of(algo_class: type) -> str | None:
    """Returns the name of our algorithm that this class is, or is a variant of. It starts from that one's presets."""
    ancestors = [f"{parent.__module__}:{parent.__qualname__}" for parent in algo_class.__mro__]
    return next((name for name, entry in ALGORITHMS.entries.items() if entry.path in ancestors), None)


def gathered(overrides: Mapping[str, Any], file: str | os.PathLike[str] | None, launching: bool) -> sources.Flat:
    """Returns the overrides laid over the file's settings. Only a sweep's list has been checked."""
    overrides = _marked(sources.flatten(overrides))
    for key in overrides.keys() & {"config", *([] if launching else settings_of(LaunchSettings))}:
        ours = "`out` to Trainer.run" if key in ("config", "out") else "call jax.distributed.initialize first"
        raise ConfigError(f"`{key}` cannot be set here: give it on the command line, or {ours}")
    return _merged({} if file is None else _from_file(file, overrides), overrides)


def _marked(flat: sources.Flat) -> sources.Flat:
    """Marks the sweeps, and reads each entry of one that is a list."""
    values = sweeps.marked(flat)
    if LISTED in values:
        if not all(isinstance(entry, Mapping) for entry in sweeps.entries(values)):
            raise sweeps.not_a_sweep()
        values[LISTED] = Sweep(tuple(map(_entry, sweeps.entries(values))))
    return values


def _entry(given: Mapping[str, Any]) -> sources.Flat:
    entry = sources.flatten(given)
    for key, value in entry.items():
        if key in _NAMES:
            entry[key] = _NAMES[key].canonical(value)
        elif key in _OWN:
            entry[key] = _OWN[key].parse(key, value)
        elif key.partition(".")[0] not in _NAMES:
            raise unknown("setting", key, [*_NAMES, *_OWN, *keys_of_our_algorithms()])
        sweeps.check_key(key)
    return entry


def keys_of_our_algorithms() -> list[str]:
    """Returns every `algo.KEY`, to suggest one for an unknown key. This imports JAX."""
    return sorted({f"algo.{name}" for algo in ALGORITHMS.entries for name in settings_of(ALGORITHMS.load(algo))})


def with_pinned(values: sources.Flat) -> sources.Flat:
    """Returns one combination's settings, with `pinned` replaced by its sections for that env, algorithm and preset."""
    for pinned in values.get(PINNED, ()):
        if all(pinned[key] == values.get(key) for key in PINNED_BY if key in pinned):
            values = pinned | values
    return {key: value for key, value in values.items() if key != PINNED}


def _from_file(file: str | os.PathLike[str], given: Collection[str]) -> sources.Flat:
    """Returns a file's settings. For a run's config.yaml it adds their origin, and which of them were `auto`."""
    config = sources.read(file)
    values = _marked(config.values)
    path = paths.local(file)
    if not (origin := Origin.of_config(path, config.has_format, given)):
        return values
    values[ORIGINS] = (origin,)
    if not sources.holds_results(origin.path):  # It is a copy, which the user may have edited.
        return values
    for key in sorted(values.keys() & {"resume", *settings_of(LaunchSettings)} - set(given)):
        raise ConfigError(f"{str(path)!r} is a run's config, and no run stores `{key}`: remove it from the file")
    if config.auto is None:
        pinned = [one for one in values.get(PINNED, ()) if isinstance(one, dict)]
        return values | {AUTOMATIC: Automatic.inferred(values, pinned)}
    settings = frozenset(key for key in ("device", "physics") if key in config.auto.get("settings", ()))
    machine = str(config.auto.get("machine", ""))
    return values | {AUTOMATIC: Automatic(settings, str(values.get("device", "auto")).lower(), machine)}


def _merged(earlier: sources.Flat, later: sources.Flat) -> sources.Flat:
    """Lays the later settings over the earlier. A later `env.KEY` also replaces each earlier `env.KEY.PART`."""
    if LISTED not in later and (listed := sweeps.listed_keys(earlier) & later.keys()):
        raise ConfigError(f"{min(listed)} is set in the sweep's list, which would win: change it there")
    wholes = tuple(f"{key}." for key in later if "." in key)
    values = {key: value for key, value in earlier.items() if not key.startswith(wholes)} | later
    if isinstance(automatic := earlier.get(AUTOMATIC), Automatic) and AUTOMATIC not in later:
        values[AUTOMATIC] = automatic.without(later)
    return values


def _is_remembered(value: Any) -> bool:
    """Returns whether the value is one that we made ourselves, which no file or command can forge."""
    return all(isinstance(one, Origin | Automatic | Sweep) for one in (value if isinstance(value, tuple) else [value]))


def _pinned(values: sources.Flat) -> sources.Flat:
    for key in values:
        if key.partition(".")[0] not in ("env", "algo") and key not in settings_of(RunSettings):
            raise ConfigError(f"`{PINNED}` holds settings of the env, the algo and the run, not {key!r}: remove it")
    return values


def _parsed(key: str, value: Any, parse: Any) -> Any:
    value = sweeps.of(key, value) if sweeps.has_commas(value) else value
    if not isinstance(value, Sweep):
        return parse(value)
    return sweeps.distinct(key, map(parse, value.values))


def section(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings whose keys start with `prefix`, such as `env.`, without that prefix."""
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
