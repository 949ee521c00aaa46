"""Defines `Request`. Each of these wins over those before: defaults, preset, config file, overrides."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from jaxrl.config import kept, merging, origins, parsing, paths, sources, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import parse_all, settings_of
from jaxrl.config.origins import Automatic, Origin
from jaxrl.config.settings import (
    NO_TARGET,
    LaunchSettings,
    PbtSettings,
    RunSettings,
    checkpoint_interval,
    trusted_packages,
)
from jaxrl.config.sweeps import LISTED, Sweep
from jaxrl.upgrades import FORMAT


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user asked for, with the names and the run's own settings checked. Reading one imports no JAX."""

    values: sources.Flat  # It has only the settings that were given. The value of a swept one is a `Sweep`.
    launch: LaunchSettings = dataclasses.field(default_factory=LaunchSettings)
    """Only the command line uses these: the library writes when asked, and starts no processes."""
    trust: frozenset[str] = frozenset()
    """The installed packages whose functions a stored run may name. Only the caller gives them, never a file."""
    from_file: frozenset[str] = frozenset()
    """The keys that only a config file has set."""
    unchosen: frozenset[str] = frozenset()
    """The keys that a search's best.yaml, or an object from another run, has brought along."""
    origins: tuple[Origin, ...] = ()
    automatic: Automatic | None = None
    format: int = FORMAT
    """That of the file which stored the settings, for `jaxrl.upgrades`."""
    implied: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Values for the settings which that file could not store. They lie over the preset, and under all others."""
    inherited: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The settings that shape the policy of `init_from`. They take the place of the preset's."""

    @classmethod
    def read(
        cls, overrides: Mapping[str, Any], file: str | os.PathLike[str] | None = None, launching: bool = False
    ) -> "Request":
        """Only the command line is `launching`, and may give the `LaunchSettings`."""
        return cls.gathered(overrides, file, launching).parsed()

    @classmethod
    def gathered(
        cls, overrides: Mapping[str, Any], file: str | os.PathLike[str] | None = None, launching: bool = False
    ) -> "Request":
        """Lays the overrides over the file's settings. Until it is `parsed`, only a sweep's list has been checked."""
        trust = trusted_packages(overrides.get("trust"))
        given = parsing.with_sweeps(sources.flatten({key: one for key, one in overrides.items() if key != "trust"}))
        if trust and file is None and not (given.get("resume") or given.get("init_from")):
            raise ConfigError("trust is for opening a stored run: add resume=DIR or config=FILE, or remove it")
        for key in given.keys() & {"config", *([] if launching else settings_of(LaunchSettings))}:
            ours = "`out` to Trainer.run" if key in ("config", "out") else "call jax.distributed.initialize first"
            raise ConfigError(f"`{key}` cannot be set here: give it on the command line, or {ours}")
        request = cls({}) if file is None else _of_file(file, given)
        return dataclasses.replace(request.overridden(given), trust=trust)

    def parsed(self) -> "Request":
        """Returns the request with the run's own settings in their types, and refuses those that cannot work."""
        values = dict(self.values)
        if not isinstance(values.get("out"), str | None):
            raise ConfigError(f"out takes the path of one folder, not {values['out']!r}")
        launch = {key: values.pop(key) for key in settings_of(LaunchSettings) if key in values}
        request = dataclasses.replace(
            self, values=parsing.parsed(values), launch=LaunchSettings(**parse_all("", LaunchSettings, launch))
        )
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
        values, runs = section("env.", {**self.implied, **self.values}), [origin.path for origin in self.origins]
        if kept.KEY in values:
            raise ConfigError(f"env.{kept.KEY} is a name that jaxrl keeps for itself: remove or rename it")
        given = tuple(name for name in kept.SETTINGS if self.gave(f"env.{name}"))
        is_kept = runs and any(name in values and name not in given for name in kept.SETTINGS)
        return values | ({kept.KEY: kept.Runs(tuple(runs), given)} if is_kept else {})

    def get(self, key: str) -> Any:
        """Returns the given value or the default of a run's setting. It ignores the preset: see `resolve`."""
        return self.values.get(key, parsing.OF_THE_RUN[key].default)

    def gave(self, key: str) -> bool:
        """Returns whether the user gave a setting, and no preset, stored run or search."""
        if key in sweeps.listed_keys(self.values):
            key = LISTED
        return key in self.values and key not in self.unchosen and all(key in origin.given for origin in self.origins)

    def first(self, key: str) -> Any:
        """Returns the value that is given for the first member, or None."""
        return sweeps.entries(self.values)[0].get(key, sweeps.each(self.values.get(key))[0])

    def over(self, stored: "Request", run: Path) -> "Request":
        """Returns this request, with the settings that it does not give taken from `stored`, the request of `run`."""
        stored = stored.overridden(self.values)
        merged = dataclasses.replace(
            self,
            values=stored.values,
            origins=(*self.origins, Origin(run, frozenset(self.values))),
            automatic=self.automatic or stored.automatic,
            format=stored.format,
            implied=stored.implied,
        )
        merged._check()
        return merged

    def overridden(self, overrides: Mapping[str, Any]) -> "Request":
        """Returns a copy with some settings replaced. It parses none of them."""
        values = merging.merged(self.values, dict(overrides))
        return dataclasses.replace(self, values=values, automatic=self.automatic and self.automatic.without(overrides))

    def choose(self, overrides: Mapping[str, Any]) -> "Request":
        """Returns the request for one combination of a sweep's values, with the first seed."""
        chosen = self.with_entry(overrides)
        values = merging.with_pinned(chosen.values | {"seed": self.seeds[0]})
        return dataclasses.replace(chosen, values=sources.flatten(values)).parsed()

    def with_entry(self, entry: Mapping[str, Any]) -> "Request":
        """Returns the request with these settings in place of its list. Whoever gave the list gave them too."""
        values = {key: value for key, value in self.values.items() if key != LISTED} | dict(entry)
        from_list = {key for key in entry if not isinstance(self.values.get(key), Sweep)}
        runs = tuple(Origin(one.path, one.given | from_list) if LISTED in one.given else one for one in self.origins)
        return dataclasses.replace(self, values=values, origins=runs)

    def resolve(self, algo_class: type, preset: sources.Flat) -> tuple[RunSettings, dict[str, Any]]:
        """Lays the request over a preset's values, and returns the run's settings and the algorithm's values."""
        declared = settings_of(algo_class)
        known = {*settings_of(RunSettings), *(f"algo.{name}" for name in declared)}
        values = preset | {key: one for key, one in self.implied.items() if key in known} | self.values
        own = parse_all("", RunSettings, {key: values[key] for key in settings_of(RunSettings) if key in values})
        algo = {
            name: declared[name].parse(f"algo.{name}", value) if name in declared else value
            for name, value in section("algo.", values).items()
        }
        return RunSettings(**own), algo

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
        parsing.OF_THE_RUN["seed"].parse("the last seed", max([self.seeds[-1], *listed_seeds]))
        checkpoint_interval(self.get("checkpoint_every"))
        if not self.get("init_from") and (strays := values.keys() & {"member", "checkpoint"}):
            raise ConfigError(f"{min(strays)} picks the policy that init_from=DIR starts from: add that, or remove it")


def _of_file(file: str | os.PathLike[str], given: Collection[str]) -> Request:
    """Returns a config file's settings, and what is known of where they came from. `given` will override them."""
    config, path = sources.read(file), paths.local(file)
    values, origin = parsing.with_sweeps(config.values), Origin.of_config(path, config.has_format, given)
    own, automatic = frozenset(values).difference(given), None
    if origin and origins.holds_results(origin.path):  # Otherwise it is a copy, which the user may have edited.
        for key in sorted(own & {"resume", *settings_of(LaunchSettings)}):
            raise ConfigError(f"{str(path)!r} is a run's config, and no run stores `{key}`: remove it from the file")
        settings = frozenset(key for key in ("device", "physics") if key in config.auto.get("settings", ()))
        automatic = Automatic(settings, str(values.get("device", "auto")).lower(), str(config.auto.get("machine", "")))
    return Request(
        values,
        from_file=own,
        unchosen=own if origins.is_winner(path) else frozenset(),
        origins=(origin,) if origin else (),
        automatic=automatic,
        format=config.format,
        implied=config.implied,
    )


def section(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings whose keys start with `prefix`, such as `env.`, without that prefix."""
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
