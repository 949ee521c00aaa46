"""Reads what a search is asked to do, and refuses all that can be refused without JAX."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Self

from jaxrl.config import extras, paths, ranges, sources, sweeps
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import Rule, Setting, parse_all, setting, settings_of
from jaxrl.config.parsing import keys_of_our_algorithms
from jaxrl.config.ranges import Range
from jaxrl.config.request import Request
from jaxrl.config.settings import RunSettings, WrapperSettings, duration
from jaxrl.storage.folder import SEARCH, RunFolder, default_path, named_folder

LEAST_SECONDS = 3
MOST_SECONDS = 365 * 24 * 3600
LEAST_SEEDS, MOST_SEEDS = 3, 1000
STUDY, BEST, TRIALS, COMPARISON = "study.db", "best.yaml", "trials.csv", "comparison.csv"
RUN_KEYS = ("preset", "seed", "total_steps", "num_envs", "stagger", "eval_episodes", "device", "num_devices", "physics")
"""The settings of a run that a search takes too, beside those of the env and the algorithm."""
SEARCHABLE = {
    "num_envs": settings_of(RunSettings)["num_envs"],
    **{f"env.{name}": declared for name, declared in settings_of(WrapperSettings).items()},
}
"""What can be searched beside the algorithm's settings. Any other setting of the env would change the task."""


@dataclasses.dataclass(frozen=True)
class SearchSettings:
    budget: str = setting("10m", "wall time for all of it, compiling and the final test included: 90s, 10m or 2h")
    objective: str = setting("mean", "what picks the winner, over the finalists' seeds", choices=("mean", "worst"))
    num_seeds: int = setting(
        0, "new seeds for the final test, on each side", minimum=LEAST_SEEDS, maximum=MOST_SEEDS, zero="auto"
    )
    parallel: int = setting(0, "trials that train side by side", minimum=1, maximum=1024, zero="auto")

    @property
    def seconds(self) -> float:
        """Returns the budget. A plain number counts seconds."""
        seconds = duration(self.budget.strip())
        try:
            seconds = Setting(float, 0, Rule(minimum=0)).parse("", self.budget) if seconds is None else seconds
        except ConfigError:
            raise ConfigError(f"budget must be a time such as 90s, 10m or 2h, not {self.budget!r}") from None
        if seconds < LEAST_SECONDS:
            raise ConfigError(f"budget={self.budget} is too small to compile and train one trial: raise it, as to 1m")
        if seconds > MOST_SECONDS:
            raise ConfigError(f"budget={self.budget} is more than the limit of a year: lower it")
        return seconds


@dataclasses.dataclass(frozen=True)
class SearchRequest:
    request: Request
    """The starting settings, with no range among them."""
    settings: SearchSettings
    ranges: dict[str, Range]
    fixed: frozenset[str]
    """The keys that were given a plain value. Those that come from a stored run are only where the search starts."""
    folder: RunFolder | None
    stored: sources.Flat | None
    """The contents of the folder's search.yaml, if the search is resumed."""

    @classmethod
    def read(
        cls,
        overrides: Mapping[str, Any],
        file: str | os.PathLike[str] | None,
        out: str | os.PathLike[str] | None = None,
        launching: bool = False,
    ) -> Self:
        # A range on the command line leaves the file's value in place, as the one to start from.
        plain, given_ranges = _without_ranges(sources.flatten(overrides))
        request = Request.gathered(plain, file, launching)
        values, file_ranges = _without_ranges(request.values)
        found = {key: one for key, one in file_ranges.items() if key not in plain} | given_ranges
        values = _only_what_a_search_takes(values, plain, of_a_run=bool(request.origins))
        own = {key: values.pop(key) for key in settings_of(SearchSettings) if key in values}
        out = values.pop("out", out)
        if not isinstance(out, str | os.PathLike | None):
            raise ConfigError(f"out takes the path of one folder, not {out!r}")
        request = dataclasses.replace(request, values=values).parsed()
        fixed = frozenset(key for key in request.values if key in plain or not request.origins)
        if launching and out is None and not request.get("resume"):
            out = default_path(f"tune-{request.env}", request.algo)
        folder, config = _destination(request.get("resume"), out)
        if folder and config:
            before, stored_ranges = _without_ranges(config.values)
            own = {key: before.pop(key) for key in settings_of(SearchSettings) if key in before} | own
            stored = dataclasses.replace(Request.read(before), format=config.format, implied=config.implied)
            request, found = request.over(stored, folder.path), stored_ranges | found
            found = {key: one for key, one in found.items() if key in given_ranges or key not in plain}
        settings = SearchSettings(**parse_all("", SearchSettings, own))
        settings.seconds  # noqa: B018  # This refuses a bad budget.
        if not request.get("eval_episodes"):
            raise ConfigError("a search needs episodes to score its trials: raise eval_episodes from 0")
        check_one_of_each(request)
        extras.require("tune", "searching for settings")
        return cls(request, settings, found, fixed, folder, config.values if config else None)


def check_one_of_each(request: Request) -> None:
    for key, value in request.values.items():
        if key == sweeps.LISTED:
            raise ConfigError("a search takes no sweep: remove it, and give ranges such as algo.lr=log(1e-5,1e-2)")
        if isinstance(value, sweeps.Sweep):
            listed = ",".join(map(sweeps.typed, value.values))
            fix = f"write {key}=choice({listed})" if _is_searchable(key) else "run a search for each"
            raise ConfigError(f"a search takes one value of {key}, and no sweep: {fix}")


def _is_searchable(key: str) -> bool:
    return key.startswith("algo.") or key in SEARCHABLE


def _without_ranges(values: Mapping[str, Any]) -> tuple[sources.Flat, dict[str, Range]]:
    """Splits settings into the plain ones, and the ranges: those that are written as one, and those under `space`."""
    if values.get("space", "") != "":
        raise ConfigError("space takes settings, each with a range, such as {algo.lr: 'log(1e-5,1e-2)'}")
    is_range = {
        key: key.startswith("space.") or ranges.is_range(value, _is_searchable(key)) for key, value in values.items()
    }
    found = {key.removeprefix("space."): value for key, value in values.items() if is_range[key]}
    for key in [key for key in found if not _is_searchable(key)]:
        if key.startswith("env.") or key in ("env", "algo", *RUN_KEYS, *settings_of(SearchSettings)):
            raise ConfigError(f"{key} cannot be searched: only algo.KEY, {', '.join(SEARCHABLE)} can. Give it a value")
        raise unknown("setting", key, [*SEARCHABLE, *keys_of_our_algorithms()])
    found_ranges = {key: Range.read(key, text) for key, text in found.items()}
    return {key: value for key, value in values.items() if not is_range[key] and key != "space"}, found_ranges


def _only_what_a_search_takes(values: sources.Flat, given: Mapping[str, Any], of_a_run: bool) -> sources.Flat:
    """Refuses the settings that only a single run has. Those in a stored run's config.yaml are passed over."""
    takes = {"env", "algo", "out", "resume", sweeps.LISTED, *RUN_KEYS, *settings_of(SearchSettings)}
    strays = [key for key in values if key.partition(".")[0] not in takes]
    dropped = {*strays, "num_seeds"} - set(given) if of_a_run else set()
    for key in [key for key in strays if key not in dropped]:
        if key in (*settings_of(RunSettings), "init_from", "coordinator") or key.startswith("pbt."):
            raise ConfigError(f"{key} is for `jaxrl train`, and a search has no use for it: remove it")
        known = ["env", "algo", "out", "resume", "trust", *RUN_KEYS, *settings_of(SearchSettings)]
        raise unknown("setting", key, [*known, *keys_of_our_algorithms()])
    return {key: value for key, value in values.items() if key not in dropped}


def _destination(resume: str, out: str | os.PathLike[str] | None) -> tuple[RunFolder | None, sources.ConfigFile | None]:
    """Returns the search's folder, and its stored settings if it is to be resumed."""
    folder = named_folder(resume, out, "search")
    if folder is None:
        return None, None
    if resume and (resume != "auto" or folder.holds_search):
        if not folder.holds_search:
            hint = f": for a run, use `jaxrl train {paths.word('resume', folder.path)}`" if folder.holds_run else ""
            raise ConfigError(f"{folder} holds no search, since it has no {SEARCH}{hint}")
        folder.check(new=False)
        return folder, sources.read(folder.path / SEARCH)
    folder.check(new=True)
    folder.check_free(STUDY, BEST, TRIALS, COMPARISON)
    return folder, None
