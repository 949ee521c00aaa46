"""The interquartile mean (IQM), its stratified bootstrap interval (Agarwal et al. 2021), and a test between two IQMs.

`scipy.stats` takes half a second to import, so it is imported only once there are several scores to work on.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_TRIM = 0.25
_RESAMPLES, _RESAMPLES_OF_A_CURVE = 10_000, 1_000
_DRAWS_AT_ONCE = 1_000_000


def iqm(scores: ArrayLike) -> np.ndarray:
    """Returns the mean along the last axis without the best and the worst quarter: of five scores, one at each end."""
    scores = np.asarray(scores, np.float64)
    if scores.shape[-1] == 1:
        return scores[..., 0]
    from scipy import stats

    return stats.trim_mean(scores, _TRIM, axis=-1)


def interval(strata: Sequence[ArrayLike]) -> tuple[float, float] | None:
    """Returns the 95% percentile interval of the IQM of all the scores, resampled within each stratum, such as a task.

    It is the same on every call. Where no stratum has two scores there is none.
    """
    samples = [np.asarray(stratum, np.float64) for stratum in strata]
    lone = [sample[0] for sample in samples if len(sample) == 1]  # SciPy takes no sample of one score.
    if len(lone) == len(samples):
        return None

    def pooled(*drawn: np.ndarray) -> np.ndarray:
        return iqm(np.concatenate([*drawn, np.broadcast_to(lone, (*drawn[0].shape[:-1], len(lone)))], axis=-1))

    return _bootstrap([sample for sample in samples if len(sample) > 1], pooled)


def intervals(scores: np.ndarray) -> np.ndarray:
    """Returns the `interval` of each row of scores [points, seeds], as [2, points].

    One matrix product resamples all the rows, which is many times faster than a bootstrap of each.
    """
    return np.quantile(np.sort(scores) @ _resampling_weights(scores.shape[1]), [0.025, 0.975], axis=1)


def estimate(strata: Sequence[Sequence[float]]) -> dict[str, Any]:
    """Returns the `iqm` and the `ci` of all the scores, as a summary has them. Each is None if there are too few."""
    if not (strata := [stratum for stratum in strata if stratum]):
        return {"iqm": None, "ci": None}
    ends = interval(strata)
    return {"iqm": float(iqm(np.concatenate(strata))), "ci": ends and list(ends)}


def p_value(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Returns how often two settings with one true IQM would differ this much, or None if one has under two scores.

    It is Yuen's test (1974), which is Welch's t-test for trimmed means. Bootstrap intervals of a handful of seeds are
    too narrow to judge by: those of two equal settings with two seeds each are apart one time in three.
    """
    if min(len(first), len(second)) < 2:
        return None
    return float(np.nan_to_num(_yuen(first, second).pvalue, nan=1.0))  # It is NaN where all the scores are equal.


def difference(first: Sequence[float], second: Sequence[float]) -> tuple[float, float, float] | None:
    """Returns the first IQM less the second, and a 95% interval that holds both Yuen's and the bootstrap's.

    The bootstrap's is too narrow for ten seeds, and Yuen's has no width where most seeds reach the highest return.
    """
    if min(len(first), len(second)) < 2:
        return None
    yuen = _yuen(first, second).confidence_interval()
    low, high = _bootstrap([first, second], lambda ours, theirs: iqm(ours) - iqm(theirs))
    return float(iqm(first) - iqm(second)), float(np.fmin(yuen.low, low)), float(np.fmax(yuen.high, high))


def probability_of_improvement(first: Sequence[float], second: Sequence[float]) -> float:
    """Returns how often a seed of the first scores above a seed of the second. A tie counts half."""
    from scipy import stats

    return float(stats.mannwhitneyu(first, second).statistic / (len(first) * len(second)))


def _bootstrap(samples: Sequence[Any], statistic: Callable[..., np.ndarray]) -> tuple[float, float]:
    """Returns the 95% percentile interval of a statistic, which works along the last axis of each sample."""
    from scipy import stats

    low, high = stats.bootstrap(
        samples,
        lambda *drawn, axis: statistic(*drawn),
        n_resamples=_RESAMPLES,
        batch=-(-_DRAWS_AT_ONCE // sum(map(len, samples))),
        method="percentile",
        rng=0,
    ).confidence_interval
    return float(low), float(high)


@functools.lru_cache(maxsize=128)
def _resampling_weights(count: int) -> np.ndarray:
    """Returns weights [count, resamples] that turn any `count` sorted scores into the IQM of each resample of them."""
    from scipy import stats

    kept = stats.trimboth(np.random.default_rng(0).integers(count, size=(_RESAMPLES_OF_A_CURVE, count)), _TRIM, axis=1)
    return np.array([np.bincount(one, minlength=count) for one in kept]).T / kept.shape[1]


def _yuen(first: Sequence[float], second: Sequence[float]) -> Any:
    from scipy import stats

    # SciPy warns of scores that are all alike, as they are where every seed solves a task.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return stats.ttest_ind(np.asarray(first, float), np.asarray(second, float), equal_var=False, trim=_TRIM)
