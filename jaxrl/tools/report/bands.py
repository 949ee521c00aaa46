"""Computes a combination's curve: at each step, the interquartile mean (IQM) of its seeds and a 95% interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.scores import statistics
from jaxrl.tools.report.reading import LoggedMember


class Band(NamedTuple):
    """A curve with its bootstrap interval, which has no width where there is only one seed."""

    x: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def band(members: Sequence[LoggedMember], metric: str, axis: str, points: int) -> Band | None:
    """Returns the metric against `step` or the seeds' median `seconds`. Each point is of the seeds that logged then."""
    logged = [member.columns for member in members if np.isfinite(member.columns.get(metric, [])).any()]
    if not logged:
        return None
    lines = [thinned(columns["step"], columns[metric], points) for columns in logged]
    steps = np.unique(np.concatenate([own for own, _ in lines]))
    steps = steps[np.linspace(0, len(steps) - 1, min(points, len(steps))).round().astype(int)]
    values = np.sort([np.interp(steps, *line, left=np.nan, right=np.nan) for line in lines], axis=0)
    seeds, estimates = np.isfinite(values).sum(axis=0), np.empty((3, len(steps)))
    for count in np.unique(seeds).tolist():
        scores = values[:count, seeds == count].T  # Sorting has put the seeds that did not log last.
        estimates[:, seeds == count] = statistics.iqm(scores)
        if count > 1:
            estimates[1:, seeds == count] = statistics.intervals(scores)
    if axis == "step":
        return Band(steps, *estimates)
    times = np.nanmedian([np.interp(steps, one["step"], one[axis], right=np.nan) for one in logged], axis=0)
    return Band(np.maximum.accumulate(times), *estimates)


def thinned(steps: np.ndarray, values: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """Averages a log down to `points` points. Each is the mean since the one before, so that no spike is lost."""
    steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
    edges = np.linspace(0, len(steps), min(points, len(steps)) + 1).round().astype(int)
    return steps[edges[1:] - 1], np.add.reduceat(values, edges[:-1]) / np.diff(edges)
