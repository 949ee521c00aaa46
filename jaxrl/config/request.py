"""Defines `Request`. Each of these wins over those before: defaults, preset, config file, overrides."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from jaxrl.config import merging, origins, parsing, paths, preset, sources, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import parse_all, settings_of
from jaxrl.config.origins import Automatic, Origin, Provenance
from jaxrl.config.settings import (
    NO_TARGET,
    LaunchSettings,
    PbtSettings,
    RunSettings,
    checkpoint_interval,
    trusted_packages,
)
from jaxrl.config.sweeps import LISTED, Sweep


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
    provenance: Provenance = dataclasses.field(default_factory=Provenance)
    trust: frozenset[str] = frozenset()
    """The installed packages whose functions a stored run may name. Only the caller gives them, never a file."""

    @classmethod
    def read(
        cls,
        overrides: Mapping[str, Any],
        file: str | os.PathLike[str] | None = None,
        launching: bool = False,
        provenance: Provenance | None = None,
    ) -> "Request":
        """Give a `provenance` in place of a file if the `overrides` are taken from another request or a stored run."""
        overrides, trust = without_trust(overrides, file)
        values, of_file = merging.gathered(overrides, file, launching)
        if not isinstance(values.get("out"), str | None):
            raise ConfigError(f"out takes the path of one folder, not {values['out']!r}")
        launch = {key: values.pop(key) for key in settings_of(LaunchSettings) if key in values}
        request = cls(
            parsing.parsed(values),
            LaunchSettings(**parse_all("", LaunchSettings, launch)),
            typed=frozenset(sweeps.marked(sources.flatten(overrides))),
            is_winner=file is not None and origins.is_winner(paths.local(file)),
            provenance=provenance or of_file,
            trust=trust,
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
        return section("env.", {**self.provenance.implied, **self.values})

    @property
    def origins(self) -> tuple[Origin, ...]:
        return self.provenance.origins

    @property
    def automatic(self) -> Automatic | None:
        return self.provenance.automatic

    def get(self, key: str) -> Any:
        """Returns the given value or the default of a run's setting. It ignores the preset: see `resolve`."""
        return self.values.get(key, parsing.OF_THE_RUN[key].default)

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
        provenance = dataclasses.replace(
            stored.provenance.overridden(self.values), origins=(*self.origins, Origin(run, frozenset(self.values)))
        )
        provenance = dataclasses.replace(provenance, automatic=self.automatic or provenance.automatic)
        merged = dataclasses.replace(self, values=merging.merged(stored.values, self.values), provenance=provenance)
        merged._check()
        return merged

    def overridden(self, overrides: Mapping[str, Any]) -> "Request":
        """Returns a copy with some settings replaced. The new values must be parsed already."""
        values = merging.merged(self.values, dict(overrides))
        return dataclasses.replace(self, values=values, provenance=self.provenance.overridden(overrides))

    def choose(self, overrides: Mapping[str, Any]) -> "Request":
        """Returns the request for one combination of a sweep's values, with the first seed."""
        chosen = self.with_entry(overrides)
        values = merging.with_pinned(chosen.values | {"seed": self.seeds[0]})
        return dataclasses.replace(Request.read(values, provenance=chosen.provenance), trust=self.trust)

    def with_entry(self, entry: Mapping[str, Any]) -> "Request":
        """Returns the request with these settings in place of its list. Whoever gave the list gave them too."""
        values = {key: value for key, value in self.values.items() if key != LISTED} | dict(entry)
        from_list = {key for key in entry if not isinstance(self.values.get(key), Sweep)}
        runs = tuple(Origin(one.path, one.given | from_list) if LISTED in one.given else one for one in self.origins)
        return dataclasses.replace(self, values=values, provenance=dataclasses.replace(self.provenance, origins=runs))

    def resolve(
        self, algo_class: type, platform: str, written: Collection[str] = (), env: str = ""
    ) -> tuple[RunSettings, dict[str, Any]]:
        """Applies the preset, and returns the run's settings and the values for the algorithm's.

        `written` names the algorithm's settings to which its class gives a value that the preset must leave alone.
        `env` is the env whose preset to take, if not the one that was asked for.
        """
        declared = settings_of(algo_class)
        implied = {key: one for key, one in self.provenance.implied.items() if key.removeprefix("algo.") in declared}
        values = self.preset_values(algo_class, platform, written, env) | implied | self.values
        own = parse_all("", RunSettings, {key: values[key] for key in settings_of(RunSettings) if key in values})
        algo = {
            name: declared[name].parse(f"algo.{name}", value) if name in declared else value
            for name, value in section("algo.", values).items()
        }
        return RunSettings(**own), algo

    def preset_values(self, algo_class: type, platform: str, written: Collection[str], env: str) -> sources.Flat:
        """Returns what the preset sets, as text. It takes the arguments of `resolve`."""
        own_optimizer = "optimizer" in written or bool(self.values.get("algo.optimizer"))
        family = preset.family_of(algo_class) or self.algo
        values = preset.read(self.get("preset"), family, env or self.env, platform, own_optimizer)
        return {key: value for key, value in values.items() if key not in {f"algo.{name}" for name in written}}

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


def without_trust(overrides: Mapping[str, Any], file: object) -> tuple[dict[str, Any], frozenset[str]]:
    """Splits what the caller gave into the settings and the trusted packages, which no run stores."""
    settings = dict(overrides)
    trust = trusted_packages(settings.pop("trust", None))
    if trust and file is None and not (settings.get("resume") or settings.get("init_from")):
        raise ConfigError("trust is for opening a stored run: add resume=DIR or config=FILE, or remove it")
    return settings, trust


def section(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings whose keys start with `prefix`, such as `env.`, without that prefix."""
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
