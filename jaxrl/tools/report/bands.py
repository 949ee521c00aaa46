"""Computes a combination's curve: at each step, the interquartile mean (IQM) of its seeds and a 95% interval.

It resamples by itself, since one matrix product then serves every point of a curve, which SciPy's bootstrap cannot do.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.scores import statistics
from jaxrl.tools.report.reading import LoggedMember

_RESAMPLES = 1_000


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
    lines = [_thinned(columns["step"], columns[metric], points) for columns in logged]
    steps = np.unique(np.concatenate([own for own, _ in lines]))
    steps = steps[np.linspace(0, len(steps) - 1, min(points, len(steps))).round().astype(int)]
    values = np.sort([np.interp(steps, *line, left=np.nan, right=np.nan) for line in lines], axis=0)
    seeds, estimates = np.isfinite(values).sum(axis=0), np.empty((3, len(steps)))
    for count in np.unique(seeds).tolist():
        ordered = values[:count, seeds == count].T
        estimates[:, seeds == count] = statistics.iqm(ordered)
        if count > 1:
            draws = np.sort(ordered @ _weights(count))
            estimates[1:, seeds == count] = draws[:, [_RESAMPLES // 40, -1 - _RESAMPLES // 40]].T
    if axis == "step":
        return Band(steps, *estimates)
    times = np.nanmedian([np.interp(steps, one["step"], one[axis], right=np.nan) for one in logged], axis=0)
    return Band(np.maximum.accumulate(times), *estimates)


def _thinned(steps: np.ndarray, values: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """Averages a log down to `points` points. Each is the mean since the one before, so that no spike is lost."""
    steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
    edges = np.linspace(0, len(steps), min(points, len(steps)) + 1).round().astype(int)
    return steps[edges[1:] - 1], np.add.reduceat(values, edges[:-1]) / np.diff(edges)


@functools.lru_cache(maxsize=128)
def _weights(count: int) -> np.ndarray:
    """Returns weights [count, resamples] that turn any `count` sorted scores into the IQM of each resample of them."""
    draws = np.sort(np.random.default_rng(0).integers(count, size=(_RESAMPLES, count)))
    kept = draws[:, count // 4 : count - count // 4]
    return np.array([np.bincount(one, minlength=count) for one in kept]).T / kept.shape[1]
