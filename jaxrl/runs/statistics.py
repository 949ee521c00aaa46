"""The interquartile mean and its stratified bootstrap interval (Agarwal et al. 2021)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 10_000
_DRAWS_AT_ONCE = 1_000_000


def iqm(scores: ArrayLike) -> np.ndarray:
    """The mean along the last axis without the best and the worst quarter: of five scores, one at each end."""
    ordered = np.sort(np.asarray(scores, np.float64), axis=-1)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def interval(strata: Sequence[ArrayLike]) -> tuple[float, float] | None:
    """The 95% percentile interval of the IQM of all the scores, resampled within each stratum, such as each task.

    It is the same on every call. Where no stratum has two scores there is none.
    """
    groups = [np.asarray(stratum, np.float64) for stratum in strata]
    if max(map(len, groups)) < 2:
        return None
    rng, rows = np.random.default_rng(0), min(-(-_DRAWS_AT_ONCE // sum(map(len, groups))), _RESAMPLES)
    estimates = [
        iqm(np.concatenate([rng.choice(group, (rows, len(group))) for group in groups], axis=1))
        for _ in range(0, _RESAMPLES, rows)
    ]
    low, high = np.percentile(estimates, [2.5, 97.5])
    return float(low), float(high)
