"""Merges the sources of settings and checks the result. Later wins: defaults, preset, config file, overrides."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from jaxrl.config import preset, sources
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import parse_all, settings_of
from jaxrl.config.registry import ALGORITHMS, ENVS
from jaxrl.config.settings import RunSettings


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user asked for, with the names and the run's own settings checked. Reading one imports no JAX."""

    env: str
    algo: str
    values: sources.Flat
    out: str | None
    """The run folder that the config file names. Only the command line uses it: the library writes when asked."""

    @classmethod
    def read(cls, overrides: Mapping[str, Any], file: str | os.PathLike[str] | None = None) -> "Request":
        values = {} if file is None else sources.from_file(file)
        out = values.pop("out", None)
        if not isinstance(out, str | None):
            raise ConfigError(f"out takes the path of one folder, not {out!r}")
        values |= sources.flatten(overrides)
        env, algo = values.pop("env", None), ALGORITHMS.canonical(values.pop("algo", "ppo"))
        env = None if env is None else ENVS.canonical(env)
        table = settings_of(RunSettings)
        for key in [key for key in values if not key.startswith(("env.", "algo."))]:
            if key in ("config", "out"):
                raise ConfigError(f"`{key}` cannot be set here: give it on the command line, or `out` to Trainer.run")
            if key not in table:
                # `lr=` is more likely `algo.lr=` than a slip of the finger, so look there too.
                others = settings_of(ALGORITHMS.load(algo)) if algo in ALGORITHMS.entries else {}
                raise unknown(
                    "setting", key, ["env", "algo", "config", "out", *table, *(f"algo.{name}" for name in others)]
                )
            values[key] = table[key].parse(key, values[key])
        if env is None:
            raise ConfigError("no env is given: add one from `jaxrl list`, such as env=hopper")
        return cls(env, algo, values, out)

    def get(self, key: str) -> Any:
        """A setting of the run that no preset changes."""
        return self.values.get(key, settings_of(RunSettings)[key].default)

    @property
    def env_values(self) -> dict[str, Any]:
        """The `env.KEY` settings, by KEY. Only the env can check them."""
        return _section("env.", self.values)

    def resolve(self, algo_class: type, platform: str) -> tuple[RunSettings, dict[str, Any]]:
        """Applies the preset, and returns the run's settings and the values for the algorithm's."""
        # A variant of one of our algorithms starts from the same preset.
        ancestors = [f"{parent.__module__}:{parent.__qualname__}" for parent in algo_class.__mro__]
        family = next((name for name, entry in ALGORITHMS.entries.items() if entry.path in ancestors), self.algo)
        values = preset.read(self.get("preset"), family, self.env, platform) | self.values
        own = parse_all("", RunSettings, {key: value for key, value in values.items() if "." not in key})
        algo = parse_all("algo.", algo_class, _section("algo.", values), also=settings_of(RunSettings))
        return RunSettings(**own), algo


def _section(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
