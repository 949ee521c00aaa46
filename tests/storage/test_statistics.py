"""The interquartile mean, its interval and the test between two, against cases that can be worked out by hand."""

import math
import subprocess
import sys

import numpy as np
import pytest

from jaxrl.scores import statistics


@pytest.mark.parametrize(
    ("scores", "iqm"), [([7], 7), ([1, 2, 9], 4), ([90, 1, 2, 4], 3), ([90, 1, 2, 4, 6], 4), ([[1, 3], [5, 9]], [2, 7])]
)
def test_iqm_leaves_out_a_quarter_at_each_end_rounded_down(scores, iqm):
    np.testing.assert_allclose(statistics.iqm(scores), iqm)


def test_the_interval_resamples_within_each_stratum():
    """Two scores are both the lower one in a quarter of the draws, and both the higher one in another."""
    assert statistics.interval([[0, 3]]) == (0, 3)
    assert statistics.interval([[0, 3], [30]]) == (10, 12)
    assert statistics.interval([[0, 0], [10, 10]]) == (5, 5)
    assert statistics.interval([[1.0], [2.0]]) is None


def test_the_interval_holds_95_percent():
    """The IQM of n normal scores has the variance 1.195 / n."""
    low, high = statistics.interval([np.random.default_rng(0).normal(size=1000)])
    assert high - low == pytest.approx(2 * 1.96 * math.sqrt(1.195 / 1000), rel=0.1)


def test_the_p_value_is_yuens():
    """Clipped to its quartiles, each side has the squared error 2, so t = 4 / 2 with two degrees of freedom."""
    assert statistics.p_value([-50, 4, 6, 90], [-7, 0, 2, 3]) == pytest.approx(1 - 2 / math.sqrt(2 + 2**2))
    assert statistics.p_value([1.0], [2.0, 3.0]) is None


@pytest.mark.filterwarnings("error")
def test_scores_that_are_all_alike():
    assert (statistics.p_value([500] * 5, [500] * 3), statistics.p_value([500] * 5, [400] * 3)) == (1, 0)
    assert statistics.difference([500] * 5, [500] * 3) == (0, 0, 0)


def test_one_seed_is_ranked_without_scipys_statistics():
    script = """
import sys
from jaxrl.scores import ranking
members = [{"seed": 0, "overrides": {}, "eval_return": 3.0, "status": "ok"}]
assert ranking.estimates(members)[0]["iqm"] == ranking.rankings(members)[0]["settings"][0]["iqm"] == 3
assert ranking.best_member(members) == 0 and "scipy.stats" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
