"""Keeps the trials in an Optuna study, whose sampler proposes the next ones."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from jaxrl.config import spelling, sweeps
from jaxrl.config.ranges import Range
from jaxrl.tools.tune import study_file
from jaxrl.tools.tune.study_file import StudyFile

COMPLETE, STOPPED, DIVERGED, REFUSED, UNFINISHED = "complete", "stopped", "diverged", "refused", "unfinished"
_FEWEST_FOR_IMPORTANCES = 10
_RANDOM_EVERY = 3
"""One trial in every few is drawn at random, as in BOHB (Falkner et al. 2018). TPE alone settles on a choice that was
lucky in the first ones, and then never learns of the others."""
_NEAR_AT_FIRST, _NEAR_EVERY = 20, 6
"""The other first trials, and then one in every few, lie near the best so far. A preset is a good start, and among a
few dozen draws from the whole space hardly any is as good."""
_STEP = 0.2
"""How far such a trial moves each setting, as a standard deviation in shares of its range."""


class Completed(NamedTuple):
    number: int
    settings: dict[str, Any]
    score: float
    nonfinite: int
    """The episodes of its last evaluation that blew up."""


class Study:
    """A trial that did not complete is `PRUNED` for Optuna, whose sampler then avoids its like.

    One that the end of the search cut off is `FAIL`, which it passes over. The attribute `status` tells them apart.
    """

    def __init__(self, file: StudyFile | None, ranges: Mapping[str, Range], seed: int) -> None:
        self._study, self._file = optuna.create_study(direction="maximize"), file
        self._ranges, self._distributions = ranges, {key: _distribution(one) for key, one in ranges.items()}
        self._running: dict[int, optuna.Trial] = {}
        earlier = file.earlier_trials if file else []
        self._study.add_trials(earlier)
        # With the seed alone, a resumed search would propose its first trials again.
        guided, blind, near = np.random.SeedSequence([seed, len(earlier)]).generate_state(3).tolist()
        self._random = np.random.default_rng(near)
        self._guided = optuna.samplers.TPESampler(seed=guided, multivariate=True)
        self._blind = optuna.samplers.RandomSampler(seed=blind)
        self.launch = file.launch if file else 0
        """How many times the search has been started before."""

    def ask(self, fixed: Mapping[str, Any], best: Mapping[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        """Returns a new trial's number and its settings, of which the `fixed` ones are given. It may be near `best`."""
        number = len(self._trials)
        if best and not _is_random(number) and (number < _NEAR_AT_FIRST or number % _NEAR_EVERY == 1):
            fixed = {key: one.moved(best[key], _STEP * self._random.normal()) for key, one in self._ranges.items()} | {
                **fixed
            }
        params = {key: _param(value) for key, value in fixed.items()}
        sampler = self._blind if _is_random(number) else self._guided
        self._study.sampler = optuna.samplers.PartialFixedSampler(params, sampler)
        trial = self._study.ask(self._distributions)
        self._running[trial.number] = trial
        return trial.number, self._settings(trial.params)

    def report(self, number: int, steps: int, score: float) -> None:
        self._running[number].report(score, steps)

    def end(self, number: int, status: str, score: float | None = None, **details: Any) -> None:
        trial = self._running.pop(number)
        trial.set_user_attr("outcome", {"status": status, **details})
        state = {COMPLETE: TrialState.COMPLETE, UNFINISHED: TrialState.FAIL}.get(status, TrialState.PRUNED)
        self._study.tell(trial, score if status == COMPLETE else None, state)
        if self._file:
            self._file.keep(self._trials, number)

    def check_stored(self) -> None:
        """Raises OSError if a trial could not be written."""
        if self._file:
            self._file.check()

    @property
    def is_empty(self) -> bool:
        return not self._trials

    def end_the_rest(self) -> None:
        for number in list(self._running):
            self.end(number, UNFINISHED)

    def scores_of_rivals(self, number: int, steps: int) -> list[float]:
        """Returns what a trial and those that it competes with had scored after these steps.

        A random trial competes with the random ones alone. TPE's crowd where the start is best, and beside them hardly
        any trial from elsewhere would get to show how it ends.
        """
        rivals = [one for one in self._trials if _is_random(one.number) or not _is_random(number)]
        return [one.intermediate_values[steps] for one in rivals if steps in one.intermediate_values]

    def untried(self, key: str) -> list[Any]:
        """Returns the choices for a setting that no trial has had."""
        tried = {trial.params.get(key) for trial in self._trials}
        return [item for item in self._ranges[key].items if _param(item) not in tried]

    def completed(self) -> list[Completed]:
        """Returns each complete trial. The best, and then the quickest, is first, and those that blew up are last."""
        return [
            Completed(one.number, self._settings(one.params), one.value or 0.0, _nonfinite(one))
            for one in self._best_first
        ]

    def scores_of_the_best(self, count: int, steps: int) -> list[float]:
        """Returns what the best complete trials had scored after these steps."""
        return [one.intermediate_values[steps] for one in self._best_first[:count] if steps in one.intermediate_values]

    def rows(self) -> list[dict[str, Any]]:
        """Returns each trial as the summary has it. `steps` and `score` are those of its last evaluation."""
        if self._file:
            self._file.wait()  # A trial that a summary calls finished must outlive a kill.
        found = []
        for trial in self._trials:
            steps, score = max(trial.intermediate_values.items(), default=(0, None))
            settings = {key: spelling.plain(value) for key, value in self._settings(trial.params).items()}
            row = {"trial": trial.number, "steps": steps, "score": score, "settings": settings}
            found.append(row | trial.user_attrs.get("outcome", {}) | {"status": _status(trial)})
        return found

    def importances(self) -> dict[str, float]:
        """Returns each setting's share in setting the best quarter of the trials apart, by PED-ANOVA.

        Most trials stop early and have no final score, so the trials are valued by their rank. A setting with the same
        value in all of them is left out, since they say nothing of it.
        """
        trials = [one for one in self._trials if _is_judged(one)]
        merits = [_merit(one) for one in trials]
        varied = [key for key in self._ranges if len({one.params[key] for one in trials}) > 1]
        if len(trials) < _FEWEST_FOR_IMPORTANCES or len(set(merits)) < 2 or not varied:
            return {}
        ranks = {merit: place for place, merit in enumerate(sorted(set(merits)))}
        ranked = optuna.create_study(direction="maximize")
        for trial, rank in zip(trials, map(ranks.get, merits), strict=True):
            ranked.add_trial(optuna.create_trial(params=trial.params, distributions=trial.distributions, value=rank))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        found = optuna.importance.get_param_importances(ranked, evaluator=evaluator, params=varied)
        return {key: float(share) for key, share in found.items()}

    @property
    def _trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    @property
    def _best_first(self) -> list[FrozenTrial]:
        complete = (one for one in self._trials if one.value is not None and _status(one) == COMPLETE)
        return sorted(complete, key=lambda one: (not _nonfinite(one), *_merit(one)))[::-1]

    def _settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        def value(key: str, searched: Range) -> Any:
            is_choice = searched.kind == "choice"
            return next(one for one in searched.items if _param(one) == params[key]) if is_choice else params[key]

        return {key: value(key, searched) for key, searched in self._ranges.items() if key in params}


@contextlib.contextmanager
def opened(path: Path | None, ranges: Mapping[str, Range], seed: int) -> Iterator[Study]:
    """Yields the study, with Optuna's own messages turned off. With a path, it is also kept in an SQLite file."""
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        yield Study(stack.enter_context(study_file.opened(path)) if path else None, ranges, seed)


def _is_random(number: int) -> bool:
    return number % _RANDOM_EVERY == 0


def _distribution(searched: Range) -> BaseDistribution:
    if searched.kind == "choice":
        return CategoricalDistribution(list(map(_param, searched.items)))
    kind = IntDistribution if isinstance(searched.items[0], int) else FloatDistribution
    return kind(searched.items[0], searched.items[1], log=searched.kind == "log")


def _param(value: Any) -> Any:
    """Returns a value as Optuna can store it, so a list or a schedule becomes its text."""
    return value if type(value) in (bool, int, float) else sweeps.typed(value)


def _status(trial: FrozenTrial) -> str:
    """Passes over the status of a trial that was killed before its state was written."""
    if trial.state in (TrialState.COMPLETE, TrialState.PRUNED):
        return str(trial.user_attrs.get("outcome", {}).get("status", UNFINISHED))
    return UNFINISHED if trial.state == TrialState.FAIL else "running"


def _nonfinite(trial: FrozenTrial) -> int:
    return int(trial.user_attrs.get("outcome", {}).get("eval_nonfinite", 0))


def _is_judged(trial: FrozenTrial) -> bool:
    """Returns whether its settings decided how a trial ended. One that was too slow to start has no score."""
    status = _status(trial)
    return status == DIVERGED or (status in (COMPLETE, STOPPED) and bool(trial.intermediate_values))


def _merit(trial: FrozenTrial) -> tuple[float, ...]:
    """Orders trials by how far they got, and then by their scores from the last to the first."""
    scores = [score for _, score in sorted(trial.intermediate_values.items(), reverse=True)]
    return (0,) if _status(trial) == DIVERGED else (len(scores), *scores)
