"""How a sweep's settings are ranked, and when two count as different."""

import numpy as np
import pytest
from scipy import stats

from jaxrl.cli.words import rankings as ranking_lines
from jaxrl.scores import ranking, statistics


def members(*settings):
    """Each setting is its overrides and its seeds' scores, with None for a seed that diverged."""
    return [
        {"seed": seed, "overrides": overrides, "eval_return": score, "status": "diverged" if score is None else "ok"}
        for overrides, scores in settings
        for seed, score in enumerate(scores)
    ]


def order(found):
    return [setting["overrides"]["algo.lr"] for setting in found["settings"]]


@pytest.mark.parametrize("sizes", [(2, 2), (3, 5), (4, 4), (8, 13)])
def test_the_p_value_is_scipys_for_yuens_test(sizes):
    rng = np.random.default_rng(0)
    first, second = rng.normal(1, 3, sizes[0]), rng.normal(0, 1, sizes[1])
    expected = stats.ttest_ind(first, second, equal_var=False, trim=0.25).pvalue
    assert statistics.p_value(first, second) == pytest.approx(expected)


@pytest.mark.parametrize("seeds", [2, 3, 5, 8])
def test_equal_settings_are_seldom_told_apart(seeds):
    draws = np.random.default_rng(0).normal(size=(2000, 2, seeds))
    assert np.mean([statistics.p_value(*pair) < ranking.LEVEL for pair in draws]) < 1.2 * ranking.LEVEL


@pytest.mark.parametrize(
    ("second", "distinguishable", "words"),
    [
        ([500, 500, 500], False, "is not distinguishable"),
        ([9, 9, 9], True, "is distinguishable"),
        ([100, 490, 500], False, "is not distinguishable"),
        ([9], None, "cannot be told"),
        ([900, 900, None], None, "fewer of its seeds diverged"),
    ],
)
def test_the_verdict(second, distinguishable, words):
    scored = members(({"algo.lr": 1}, [500, 500, 500]), ({"algo.lr": 2}, second))
    (found,) = ranking.rankings(scored)
    assert order(found) == [1, 2] and found["distinguishable"] is distinguishable
    assert words in list(ranking_lines([found], scored))[-1]


def test_several_tasks_are_ranked_apart_and_then_by_normalised_scores():
    scores = {"a": [[1000, 1002], [900, 902], [0, 2]], "b": [[0, 0.02], [1, 1.02], [0.5, 0.52]]}
    scored = members(*(({"env": env, "algo.lr": lr}, one) for env in scores for lr, one in enumerate(scores[env])))
    on_a, on_b, overall = ranking.rankings(scored)
    assert [one["task"] for one in (on_a, on_b, overall)] == [{"env": "a"}, {"env": "b"}, None]
    assert (order(on_a), order(on_b), order(overall)) == ([0, 1, 2], [1, 2, 0], [1, 0, 2])
    # Each task keeps its share of every resample, so the gap between the tasks does not widen the interval.
    np.testing.assert_allclose(overall["settings"][1]["ci"], 0.5, atol=0.011)
    assert overall["distinguishable"]


def test_the_default_member_is_the_first_sound_seed_of_the_best_setting():
    assert ranking.best_member(members(({"algo.lr": 1}, [1, 9, 2]), ({"algo.lr": 2}, [4, 5, 6]))) == 3
    assert ranking.best_member(members(({"algo.lr": 1}, [None, None]), ({"algo.lr": 2}, [None, 5]))) == 3


def test_a_seed_whose_episodes_blew_up_counts_against_its_setting():
    def member(seed, rate, score):
        scores = {"eval_return": score, "eval_nonfinite": 0 if score else 30}
        return {"seed": seed, "overrides": {"algo.lr": rate}, "status": "ok", **scores}

    entries = [member(0, 1.0, None), member(1, 1.0, -1.0), member(0, 0.1, -5.0), member(1, 0.1, -6.0)]
    first, second = ranking.rankings(entries)[0]["settings"]
    assert (first["overrides"], ranking.fewer_failures(first, second)) == ({"algo.lr": 0.1}, "blew up")
    assert (ranking.best_member(entries), ranking.best_member(entries[:2])) == (2, 1)
