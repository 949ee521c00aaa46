"""Carries out one search, from the first compile to the verdict, and keeps its folder."""

import contextlib
import dataclasses
import functools
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from jaxrl import configurable
from jaxrl.config import options, sources, spelling
from jaxrl.config.errors import ConfigError
from jaxrl.config.request import section
from jaxrl.machine.hardware import versions
from jaxrl.storage import tables
from jaxrl.storage.files import replace
from jaxrl.storage.folder import SEARCH, config_text
from jaxrl.tools.tune import full_disk, outcome, study
from jaxrl.tools.tune.finals import Entrant, Finals
from jaxrl.tools.tune.fixed import FixedSettings
from jaxrl.tools.tune.halving import Halving
from jaxrl.tools.tune.programs import ProgramPool
from jaxrl.tools.tune.request import BEST, COMPARISON, STUDY, TRIALS, SearchRequest, check_one_of_each
from jaxrl.tools.tune.space import Space
from jaxrl.trainer import device_race, idle, signals, stored_config, warm_up
from jaxrl.trainer.combinations import UserObjects
from jaxrl.trainer.plan import Plan, Population
from jaxrl.upgrades import FORMAT

_LEAST_BATCHES = 16
"""Where `total_steps` is not given, it is cut so that the time holds this many whole batches."""
_SEEDS_APART = 2**24
"""The trials, the race and the final test each have a block of this many seeds."""
_SEEDS_OF_A_LAUNCH = 2**16
_SECONDS_BETWEEN_SAVES = 1.0
_MAY_CHANGE = ("budget", "objective", "num_seeds", "parallel", "device", "num_devices", "physics")
_OF_THE_VERDICT = (
    *("best", "baseline", "seeds", "finalists", "tested_with"),
    *("verdict", "difference", "p_value", "probability_of_improvement"),
)


class Search:
    """Making one checks the settings. Nothing is written until the budget is known to be large enough."""

    def __init__(self, asked: SearchRequest, objects: UserObjects, started: float) -> None:
        """`started` is the moment, by `time.perf_counter`, from which the budget counts."""
        self._asked, self._objects, self._started, self._folder = asked, objects, started, asked.folder
        self._request, self._plan = device_race.untimed_plan(asked.request, objects)
        check_one_of_each(self._plan.request)
        self.start: Population = self._plan.populations[0]
        self.space = Space(asked, self.start)
        self.total_steps = self.start.settings.total_steps
        self._earlier: dict[str, Any] = {}
        """The summary that a resumed search had got to."""
        if self._folder and asked.stored is not None:
            self._check_unchanged(asked.stored)
            self._earlier = _stored_summary(self._folder.summary())
        else:
            self._refuse_idle()
        self._next_save = 0.0

    @property
    def elapsed(self) -> float:
        return float(self._earlier.get("wall_seconds", 0) + time.perf_counter() - self._started)

    def _refuse_idle(self) -> None:
        """Refuses a fixed setting that no trial has a use for, and a range of the env's that the env ignores."""
        request, space = self._plan.request, self.space
        fixed = request.values.keys() - space.ranges.keys()
        used = {key for key in fixed if space.why_idle_at_start(key) and space.gives_effect_to(key)}
        idle.check(self._plan, request, fixed - used)
        if warm_up.KEY not in space.ranges:  # No setting has an effect on a trial that never learns.
            warm_up.check([(self.start.algo, self.start.total_steps)])
        for key in [key for key in space.ranges if key.startswith("env.")]:
            other = request.overridden({key: max(space.ranges[key].items)})
            other = dataclasses.replace(other, from_file=frozenset(), unchosen=frozenset())  # The range was chosen.
            idle.check(Plan(other, self._objects), other, [key])

    def winning_settings(self, summary: dict[str, Any]) -> dict[str, Any] | None:
        """Returns all that `Trainer` needs beside the env and the algorithm to train the winner, if there is one."""
        best = summary["best"]
        return best and self._fixed.beside(best["settings"]) | {"total_steps": summary["total_steps"]}

    @functools.cached_property
    def _fixed(self) -> FixedSettings:
        named = {*self._asked.fixed, *self._earlier.get("fixed", ())}
        return FixedSettings(self._plan, named, {*self.space.ranges, *(self._plan.automatic - named)})

    def run(
        self, planned: Callable[[], None] = lambda: None, progressed: Callable[[dict[str, Any]], None] = lambda _: None
    ) -> dict[str, Any]:
        """Returns the summary. `planned` is called when the trials begin, and `progressed` with each summary so far."""
        asked, folder, self._progressed = self._asked, self._folder, progressed
        if self._is_finished:
            return self._earlier
        with contextlib.ExitStack() as stack:
            if folder and asked.stored is not None:
                with full_disk.explained(folder.path):
                    stack.enter_context(folder.locked())
            self._prepare()
            self._received = stack.enter_context(signals.deferred())
            signals.wait_for("the trials' update to end")
            if folder:
                with full_disk.explained(folder.path):
                    if asked.stored is None:
                        stack.enter_context(folder.locked())
                        folder.check(new=True)
                    elif self._earlier:  # Reading it may have filled in entries from the present search.yaml.
                        folder.write_summary(self._earlier)
                    replace(folder.path / SEARCH, config_text(self._document()))
            path, seed = folder.path / STUDY if folder else None, asked.request.get("seed")
            self._study = stack.enter_context(study.opened(path, self.space.ranges, seed))
            planned()
            finished = False
            try:
                finished = self._search(seed)
            finally:
                self._study.end_the_rest()
                summary = self._save(finished, last=True)
        return summary

    @property
    def _is_finished(self) -> bool:
        """Whether a resumed search has its verdict, and is asked neither for more time nor for other finals."""
        if not self._earlier.get("verdict"):
            return False
        then, now = self._earlier["tested_with"], self._tested_with
        same_finals = all(str(now[key]) == str(then[key]) for key in ("objective", "num_seeds"))
        return bool(same_finals and then["budget_seconds"] >= now["budget_seconds"])

    @property
    def _tested_with(self) -> dict[str, Any]:
        asked = self._asked.settings
        return {"budget_seconds": asked.seconds, "objective": asked.objective, "num_seeds": asked.num_seeds or "auto"}

    def _prepare(self) -> None:
        """Compiles and times the starting settings, and from that settles the length of a trial."""
        asked, settings = self._asked, self._asked.settings
        if asked.stored is None and self.elapsed > settings.seconds / 2:
            raise ConfigError(
                f"budget={settings.budget} is too small to compile and train one trial, since loading alone took"
                f" {self.elapsed:,.1f} s: raise it, as to 2m"
            )
        self._plan.findings  # noqa: B018  # This warns of what would slow the search down.
        if self._folder:
            stored_config.check_storable(self._plan)
        self.space.leave_out_unread()
        self._pool = ProgramPool(self._request, self._objects, self.start, self.space, settings.parallel)
        self.width, baseline = self._pool.width, self.space.starting_values
        program = self._pool.program(baseline)
        left, one_batch = settings.seconds - self.elapsed, program.seconds(self.total_steps)
        if "total_steps" not in asked.request.values and one_batch <= left:
            share = (left / _LEAST_BATCHES - program.seconds(0)) / program.seconds(self.total_steps, stops=0)
            warming_up = configurable.settings(self.start.algo).get("learning_starts", 0)
            least = max(self.start.iterations / _LEAST_BATCHES, 2 * warming_up / self.start.iteration_steps)
            iterations = max(math.floor(share * self.start.iterations), math.ceil(least))
            self.total_steps = min(iterations * self.start.iteration_steps, self.total_steps)
        self._finals = Finals(self._pool, baseline, settings, self.total_steps, lambda: settings.seconds - self.elapsed)
        if asked.stored is None and self._finals.least_seconds() > left:
            enough = math.ceil(1.2 * (self.elapsed + self._finals.least_seconds()))
            raise ConfigError(
                f"budget={settings.budget} is too small: starting took {self.elapsed:,.1f} s, and one trial of"
                f" {self.total_steps:,} steps takes {program.seconds(self.total_steps):,.1f} s. One trial and the final"
                f" test need budget={enough}s, and a search far more: raise it, or lower total_steps"
            )

    def _search(self, seed: int) -> bool:
        """Returns whether the search came to its end."""
        first = int(np.random.default_rng(seed).integers(_SEEDS_APART, 2**30))
        Halving(self._study, self.space, self._pool, self._finals, first).run(self._goes_on)
        if self._received or not (completed := self._study.completed()):
            return not self._received
        # A search that is extended has seen the seeds of its earlier test.
        first += self._study.launch * _SEEDS_OF_A_LAUNCH % _SEEDS_APART
        self._finals.race(completed, first + _SEEDS_APART, self._goes_on)
        return self._finals.test(first + 2 * _SEEDS_APART, self._goes_on)

    def _goes_on(self) -> bool:
        """Is called between chunks of training. It also keeps the summary fresh, for a search that gets killed."""
        self._study.check_stored()
        if self.elapsed >= self._next_save:
            before = self.elapsed
            self._progressed(self._save(finished=False))
            self._next_save = self.elapsed + max(_SECONDS_BETWEEN_SAVES, 50 * (self.elapsed - before))
        return not self._received

    def _save(self, finished: bool, last: bool = False) -> dict[str, Any]:
        summary, winner = self._summary(finished, last), self._finals.winner
        if self._folder:
            texts: dict[str, str | bytes] = {TRIALS: tables.as_csv(outcome.trial_rows(summary), first=["trial"])}
            if finished and winner:
                texts[COMPARISON] = tables.as_csv(outcome.comparison_rows(summary))
                texts[BEST] = yaml.safe_dump(self._config(winner.settings), sort_keys=False)
            texts["summary.json"] = json.dumps(summary, indent=2, allow_nan=False) + "\n"
            with full_disk.explained(self._folder.path):
                _replace_together(self._folder.path, texts)
        return summary

    def _summary(self, finished: bool, last: bool) -> dict[str, Any]:
        finals, setup = self._finals, self.start.setup()

        def described(entrant: Entrant) -> dict[str, Any]:
            settings = {
                key: spelling.plain(self.start.members[0].as_stored(key, one)) for key, one in entrant.settings.items()
            }
            figures = outcome.side(entrant.scores) | {"eval_nonfinite": entrant.nonfinite}
            return {"trial": entrant.trial, "settings": settings, **figures}

        # A search that is extended keeps its verdict until it has a new one.
        result = dict.fromkeys(("best", "baseline", "verdict"))
        result |= {key: self._earlier[key] for key in _OF_THE_VERDICT if key in self._earlier}
        if finished and finals.winner:
            result = {"best": described(finals.winner), "baseline": described(finals.baseline), "seeds": finals.seeds}
            result |= outcome.comparison(finals.winner.scores, finals.baseline.scores)
            result["finalists"] = [{"trial": one.trial, "scores": one.scores} for one in finals.finalists]
            result["tested_with"] = self._tested_with
        return {
            "format": FORMAT,
            "versions": versions(),
            **{key: setup[key] for key in ("env", "algo", "device", "device_kind", "physics")},
            "total_steps": self.total_steps,
            "interrupted": not finished,
            **result,
            "space": {key: str(one) for key, one in self.space.ranges.items()},
            "fixed": self._fixed.as_json,
            "importances": self._study.importances() if last else self._earlier.get("importances", {}),
            "budget_seconds": self._asked.settings.seconds,
            "compile_seconds": self._earlier.get("compile_seconds", 0) + self._pool.compile_seconds,
            "trials": self._study.rows(),
            "wall_seconds": self.elapsed,
        }

    def _config(self, settings: dict[str, Any] | None = None) -> dict[str, Any]:
        """Returns the whole config of a run with the starting settings, or with these. It leaves `auto` open."""
        request = self._asked.request
        population = self._pool.program(settings).population if settings else self.start
        config = population.config()
        if settings:
            config["algo"] |= configurable.stored_settings(self._pool.program(settings).member(settings).algo)
        given = [key for key in ("device", "physics") if key in request.values and key not in self._plan.automatic]
        kept = {key: config[key] for key in ("env", "algo", "preset", "num_envs", "stagger", "eval_episodes", *given)}
        return kept | {"total_steps": self.total_steps}

    def _document(self) -> dict[str, Any]:
        """Returns the contents of search.yaml."""
        request = self._asked.request
        own = dataclasses.asdict(self._asked.settings) | {"num_devices": request.get("num_devices")}
        space = options.nested({key: str(one) for key, one in self.space.ranges.items()})
        return (
            self._config()
            | {key: one or "auto" for key, one in own.items()}
            | {"seed": request.get("seed"), "space": space}
        )

    def _check_unchanged(self, stored: sources.Flat) -> None:
        now = sources.from_yaml(config_text(self._document()).encode())
        request = self._asked.request
        given = {*request.values, *(f"space.{key}" for key in self.space.ranges)}
        stored = spelling.as_text(dict(request.implied)) | stored
        for key in sorted(given | {f"space.{key}" for key in section("space.", stored)}):
            if key not in _MAY_CHANGE and not stored_config.agree(key, stored.get(key), now.get(key), request.format):
                raise ConfigError(
                    f"cannot resume {self._folder} with {key.removeprefix('space.')}={now.get(key, 'fixed')} in place"
                    f" of {stored.get(key, 'a fixed value')}: its trials would not compare. Leave it as it was, or"
                    " start a new search"
                )


def _stored_summary(summary: Any) -> dict[str, Any]:
    """Returns a search's summary, or nothing if it was killed before it wrote one. The study has the trials."""
    times = ("wall_seconds", "compile_seconds", "budget_seconds")
    is_whole = isinstance(summary, dict) and all(isinstance(summary.get(key), int | float) for key in times)
    return summary if is_whole else {}


def _replace_together(folder: Path, texts: dict[str, str | bytes]) -> None:
    """Writes all the files before any gets its name, so that a full disk leaves no winner beside another's verdict."""
    waiting = {name: folder / f".{name}.next" for name in texts}
    try:
        for name, text in texts.items():
            replace(waiting[name], text)
        for name, path in waiting.items():
            path.replace(folder / name)
    finally:
        for path in waiting.values():
            path.unlink(missing_ok=True)
