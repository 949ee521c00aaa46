"""The interquartile mean, its stratified bootstrap interval (Agarwal et al. 2021), and a test between two of them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 10_000
_DRAWS_AT_ONCE = 1_000_000


def iqm(scores: ArrayLike) -> np.ndarray:
    """Returns the mean along the last axis without the best and the worst quarter: of five scores, one at each end."""
    ordered = np.sort(np.asarray(scores, np.float64), axis=-1)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def interval(strata: Sequence[ArrayLike]) -> tuple[float, float] | None:
    """Returns the 95% percentile interval of the IQM of all the scores, resampled within each stratum, such as a task.

    It is the same on every call. Where no stratum has two scores there is none.
    """
    samples = [np.asarray(stratum, np.float64) for stratum in strata]
    if max(map(len, samples)) < 2:
        return None
    rng, rows = np.random.default_rng(0), min(-(-_DRAWS_AT_ONCE // sum(map(len, samples))), _RESAMPLES)
    estimates = [
        iqm(np.concatenate([rng.choice(sample, (rows, len(sample))) for sample in samples], axis=1))
        for _ in range(0, _RESAMPLES, rows)
    ]
    low, high = np.percentile(estimates, [2.5, 97.5])
    return float(low), float(high)


def p_value(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Returns how often two settings with one true IQM would differ this much, or None if one has under two scores.

    It is Yuen's test (1974), which is Welch's t-test for trimmed means. Bootstrap intervals of a handful of seeds are
    too narrow to judge by: those of two equal settings with two seeds each are apart one time in three.
    """
    from scipy.special import stdtr  # scipy.stats has the whole test, but takes half a second longer to import.

    if min(len(first), len(second)) < 2:
        return None
    gap, error, freedom = _gap(first, second)
    return float(2 * stdtr(freedom, -abs(gap) / error)) if error else float(gap == 0)


def difference(first: Sequence[float], second: Sequence[float]) -> tuple[float, float, float] | None:
    """Returns the first IQM less the second, and a 95% interval that holds both Yuen's and the bootstrap's.

    The bootstrap's is too narrow for ten seeds, and Yuen's has no width where most seeds reach the highest return.
    """
    from scipy.special import stdtrit

    if min(len(first), len(second)) < 2:
        return None
    gap, error, freedom = _gap(first, second)
    margin = float(stdtrit(freedom, 0.975)) * error
    rng = np.random.default_rng(0)
    ours, theirs = (iqm(rng.choice(side, (_RESAMPLES, len(side)))) for side in (first, second))
    low, high = np.percentile(ours - theirs, [2.5, 97.5])
    return gap, min(gap - margin, float(low)), max(gap + margin, float(high))


def probability_of_improvement(first: Sequence[float], second: Sequence[float]) -> float:
    """Returns how often a seed of the first scores above a seed of the second. A tie counts half."""
    return float((np.sign(np.subtract.outer(first, second)).mean() + 1) / 2)


def _gap(first: Sequence[float], second: Sequence[float]) -> tuple[float, float, float]:
    """Returns the difference of the IQMs, its standard error, and Welch's degrees of freedom."""
    variances, degrees = np.array([_variance_of_iqm(first), _variance_of_iqm(second)]).T
    freedom = variances.sum() ** 2 / (variances**2 / degrees).sum() if variances.any() else 1
    return float(iqm(first) - iqm(second)), float(np.sqrt(variances.sum())), float(freedom)


def _variance_of_iqm(scores: Sequence[float]) -> tuple[float, int]:
    """Returns the IQM's variance and its degrees of freedom, from the scores clipped to their quartiles."""
    ordered, cut = np.sort(np.asarray(scores, np.float64)), len(scores) // 4
    kept = len(scores) - 2 * cut
    winsorised = np.clip(ordered, ordered[cut], ordered[-1 - cut])
    return float(winsorised.var() * len(scores) / (kept * (kept - 1))), kept - 1
