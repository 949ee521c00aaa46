"""Gathers the numbers of the figure over all tasks: for each method, a learning curve, final scores and a profile.

A method is one choice of all the settings but the env's. As in a ranking, a seed without a score is left out.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.config.errors import ConfigError, counted
from jaxrl.config.sweeps import label
from jaxrl.scores import aggregates
from jaxrl.scores.ranking import grouped, scaled
from jaxrl.tools.report import bands
from jaxrl.tools.report.bands import Band
from jaxrl.tools.report.pooling import Combination
from jaxrl.tools.report.reading import LoggedMember
from jaxrl.tools.report.references import References

FINALS = {"median": "Median", "iqm": "IQM", "mean": "Mean", "optimality_gap": "Optimality gap"}
_POINTS, _THRESHOLDS = 50, 101


class Method(NamedTuple):
    combination: Combination
    """It has the members of all tasks, and the settings that name the method."""
    finals: dict[str, np.ndarray]
    curve: Band | None
    profile: Band

    @property
    def unscored(self) -> int:
        return len(self.combination.members) - len(self.combination.scores)

    @property
    def name(self) -> str:
        return self.combination.name + (f" ({counted(self.unscored, 'run')} without a score)" if self.unscored else "")


class Overall(NamedTuple):
    methods: list[Method]
    """The best comes first."""
    metric: str
    axis: str
    """What the curves' x is: `env steps`, or a share of each task's steps where those differ."""


class _Task(NamedTuple):
    combinations: dict[str, Combination]
    ends: tuple[float, float]
    steps: int


def obstacle(combinations: Sequence[Combination]) -> str:
    """Returns why there is no figure, or nothing. Otherwise the tasks with the most seeds would decide it."""
    tasks = grouped(combinations, task_of)
    for alike in grouped(combinations, _method):
        counts = [sum(len(one.members) for one in task if one in alike) for task in tasks]
        if min(counts) < max(counts):
            few, many = (label(task_of(tasks[counts.index(count)][0])) for count in (min(counts), max(counts)))
            return (
                f"{alike[0].name} has {counted(min(counts), 'seed')} with {few} and {max(counts)} with {many}, and each"
                " task must count the same: train the rest, or leave those runs out"
            )
    return "" if any(one.scores for one in combinations) else "no run has a final score yet: let one finish"


def of(combinations: Sequence[Combination], references: References) -> Overall:
    if cause := obstacle(combinations):
        raise ConfigError(f"cannot sum up over the tasks, since {cause}")
    tasks = [_task(alike, references) for alike in grouped(combinations, task_of) if any(one.scores for one in alike)]
    scored = [member for one in combinations for member in one.members if member.score is not None]
    has_evaluations = all(np.isfinite(member.columns.get("eval/return", [])).sum() > 2 for member in scored)
    metric = "eval/return" if has_evaluations else "train/return"
    lengths = [task.steps for task in tasks]
    unit = min(lengths) if max(lengths) <= 1.05 * min(lengths) else 0  # Runs are rounded up to whole rollouts.
    every = np.concatenate([scaled(one.scores, *task.ends) for task in tasks for one in task.combinations.values()])
    thresholds = np.linspace(min(every.min(), 0), max(every.max(), 1), _THRESHOLDS)
    methods: list[Method] = []
    for alike in grouped(combinations, _method):
        own = [(task, one) for task in tasks if (one := task.combinations[_method(alike[0])]).scores]
        if scores := [scaled(one.scores, *task.ends) for task, one in own]:
            members = [member for one in alike for member in one.members]
            whole = Combination(len(combinations) + len(methods), alike[0].values, members, _settings(alike[0]))
            profile = Band(thresholds, *aggregates.profile(scores, thresholds))
            methods.append(Method(whole, aggregates.finals(scores), _curve(own, metric, unit), profile))
    for method in (one for one in methods if not one.curve):
        warnings.warn(
            f"{method.name} has no curve over all tasks, since at no step have all its runs logged {metric}: train"
            " for longer, or set eval_every",
            stacklevel=1,
        )
    methods.sort(key=lambda method: (method.unscored, -method.finals["iqm"][0]))
    return Overall(methods, metric, "env steps" if unit else "% of each task's steps")


def _task(alike: Sequence[Combination], references: References) -> _Task:
    scores = [score for one in alike for score in one.scores]
    ends = references.get(alike[0].values["env"], (min(scores), max(scores)))
    return _Task({_method(one): one for one in alike}, ends, max(m.steps for one in alike for m in one.members))


def _curve(own: Sequence[tuple[_Task, Combination]], metric: str, unit: int) -> Band | None:
    """The curve spans the steps at which every run has logged. Without a `unit`, x is in percent."""
    lines = [
        [_line(one, metric, unit or task.steps) for one in combination.members if one.score is not None]
        for task, combination in own
    ]
    if not all(len(line[0]) for task in lines for line in task):
        return None
    first, last = max(x[0] for task in lines for x, _ in task), min(x[-1] for task in lines for x, _ in task)
    if first > last:
        return None
    shares = np.unique(np.linspace(first, last, _POINTS))
    values = [np.array([np.interp(shares, *line) for line in task]).T for task in lines]
    tasks = [scaled(returns, *task.ends) for returns, (task, _) in zip(values, own, strict=True)]
    return Band(shares * (unit or 100), *aggregates.curve(tasks))


def _line(member: LoggedMember, metric: str, steps: int) -> tuple[np.ndarray, np.ndarray]:
    if not np.isfinite(member.columns.get(metric, [])).any():
        return np.empty(0), np.empty(0)
    return bands.thinned(member.columns["step"] / steps, member.columns[metric], _POINTS)


def task_of(combination: Combination) -> dict[str, Any]:
    return {key: value for key, value in combination.overrides.items() if key.partition(".")[0] == "env"}


def _settings(combination: Combination) -> dict[str, Any]:
    return {key: value for key, value in combination.overrides.items() if key.partition(".")[0] != "env"}


def _method(combination: Combination) -> str:
    return label(_settings(combination))
