"""Sums up scaled scores over tasks, as rliable does (Agarwal et al. 2021).

Each function takes one array for each task, whose last axis has the seeds. Each returns [3, ...]: the estimate, and the
ends of its 95% percentile interval from a bootstrap that draws each task's seeds anew. It is the same on every call.
"""

from collections.abc import Callable, Sequence

import numpy as np

from jaxrl.scores import statistics

Tasks = Sequence[np.ndarray]

_RESAMPLES, _RESAMPLES_OF_A_CURVE, _AT_ONCE = 10_000, 2_000, 100


def finals(tasks: Tasks) -> dict[str, np.ndarray]:
    """The median and the mean are of the tasks' means. The optimality gap is how far a score falls short of 1."""
    return {
        "median": _estimate(tasks, lambda drawn: np.median(_means(drawn), axis=0), _RESAMPLES),
        "iqm": np.array([middle := _iqm(tasks), *(statistics.interval(tasks) or (middle, middle))]),
        "mean": _estimate(tasks, lambda drawn: _means(drawn).mean(axis=0), _RESAMPLES),
        "optimality_gap": _estimate(tasks, lambda drawn: 1 - np.minimum(_pooled(drawn), 1).mean(axis=-1), _RESAMPLES),
    }


def curve(tasks: Tasks) -> np.ndarray:
    """Returns the IQM at each point, from arrays [points, seeds]."""
    return _estimate(tasks, _iqm, _RESAMPLES_OF_A_CURVE)


def profile(tasks: Tasks, thresholds: np.ndarray) -> np.ndarray:
    """Returns the share of all scores that lie above each threshold."""
    above = [scores > thresholds[:, None] for scores in tasks]
    return _estimate(above, lambda drawn: _pooled(drawn).mean(axis=-1), _RESAMPLES_OF_A_CURVE)


def _estimate(tasks: Tasks, statistic: Callable[[Tasks], np.ndarray], resamples: int) -> np.ndarray:
    rng = np.random.default_rng(0)

    def drawn(scores: np.ndarray) -> np.ndarray:
        return scores[..., rng.integers(scores.shape[-1], size=(_AT_ONCE, scores.shape[-1]))]

    batches = [statistic(list(map(drawn, tasks))) for _ in range(resamples // _AT_ONCE)]
    return np.array([statistic(tasks), *np.quantile(np.concatenate(batches, axis=-1), [0.025, 0.975], axis=-1)])


def _pooled(tasks: Tasks) -> np.ndarray:
    return np.concatenate(tasks, axis=-1)


def _iqm(tasks: Tasks) -> np.ndarray:
    return statistics.iqm(_pooled(tasks))


def _means(tasks: Tasks) -> np.ndarray:
    return np.array([scores.mean(axis=-1) for scores in tasks])
