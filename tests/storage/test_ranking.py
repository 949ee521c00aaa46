"""How a sweep's settings are ranked, and when two count as different."""

import numpy as np
import pytest

from jaxrl.cli.words import rankings as ranking_lines
from jaxrl.scores import ranking


def members(*settings):
    """Each setting is its overrides and its seeds' scores, with None for a seed that diverged."""
    return [
        {"seed": seed, "overrides": overrides, "eval_return": score, "status": "diverged" if score is None else "ok"}
        for overrides, scores in settings
        for seed, score in enumerate(scores)
    ]


def order(found):
    return [setting["overrides"]["algo.lr"] for setting in found["settings"]]


@pytest.mark.parametrize(
    ("second", "distinguishable", "words"),
    [
        ([500, 500, 500], False, "is not distinguishable"),
        ([9, 9, 9], True, "is distinguishable"),
        ([100, 490, 500], False, "is not distinguishable"),
        ([9], None, "cannot be compared"),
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
    (found,) = ranking.rankings(entries)
    assert found["settings"][0]["overrides"] == {"algo.lr": 0.1}
    assert ranking.verdict(found, "A", "B") == "A ranks above B, because fewer of its seeds blew up."
    assert (ranking.best_member(entries), ranking.best_member(entries[:2])) == (2, 1)
