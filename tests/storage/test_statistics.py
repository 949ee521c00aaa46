"""The interquartile mean and its interval, against SciPy."""

import numpy as np
import pytest
from scipy import stats

from jaxrl.scores import statistics


@pytest.mark.parametrize("count", [1, 3, 4, 5, 30])
def test_iqm_is_the_trimmed_mean(count):
    scores = np.random.default_rng(count).exponential(size=(3, count))
    np.testing.assert_allclose(statistics.iqm(scores), stats.trim_mean(scores, 0.25, axis=1))


def test_the_interval_is_scipys_bootstrap_within_each_stratum():
    strata = np.random.default_rng(0).normal([[0], [5], [9]], 1, (3, 12))
    theirs = stats.bootstrap(
        strata,
        lambda *parts, axis: stats.trim_mean(np.concatenate(parts, axis), 0.25, axis),
        method="percentile",
        rng=0,
    )
    np.testing.assert_allclose(statistics.interval(strata), theirs.confidence_interval, atol=0.03)
    assert statistics.interval([[1.0], [2.0]]) is None
