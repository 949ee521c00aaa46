"""Evaluation during a run, the best policy, and `jaxrl.evaluate`."""

import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.loop.programs import Programs
from tests.toys import Aim, Steady, assert_same, gymnasium_return, rows_of, small_trainer


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, small_trainer("hopper", seed=3, **{"env.healthy_reward": 5}).run(folder)


def test_the_best_policy_is_kept_beside_the_last(tmp_path, monkeypatch):
    scores, seen = iter([1.0, 7.0, 3.0, 2.0]), []

    def score(_, state):
        seen.append(jax.tree.map(np.array, state.agent.policy))
        return np.array([next(scores)])

    monkeypatch.setattr(Programs, "score", score)
    (member,) = small_trainer(Aim(), eval_every=1500).run(tmp_path).summary["members"]
    assert [row["step"] for row in rows_of(tmp_path) if "eval/return" in row] == [1536, 3072, 4608, 5120]
    assert (member["eval_return"], member["best_return"], member["best_step"]) == (2, 7, 3072)
    assert_same((jaxrl.load(tmp_path, "best"), jaxrl.load(tmp_path)), (seen[1], seen[3]))


def test_a_saved_run_is_scored_with_its_own_env_settings_and_episodes(run):
    score = jaxrl.evaluate(run[0], eval_episodes=4)
    assert score.mean == run[1].summary["members"][0]["eval_return"] and len(set(score.returns)) == 4
    assert jaxrl.evaluate(run[0], eval_episodes=4, seed=4).mean != score.mean


def test_a_named_env_has_its_default_settings_even_if_it_is_the_runs_own(run):
    named = jaxrl.evaluate(run[0], "hopper", eval_episodes=4)
    assert named.mean == jaxrl.evaluate(run[0], eval_episodes=4, **{"env.healthy_reward": 1}).mean


def test_another_env_gives_the_score_of_a_plain_gymnasium_loop(run):
    score = jaxrl.evaluate(run[0], "gymnasium/Hopper-v5")
    assert len(score.returns) == 30 and score.ci[0] < score.iqm < score.ci[1]
    assert score.mean == pytest.approx(gymnasium_return("Hopper-v5", run[1].policy(), 30), rel=0.05)
    np.testing.assert_array_equal(jaxrl.evaluate(run[1].policy(), "gymnasium/Hopper-v5", seed=3).returns, score.returns)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "walker2d"}, r"the policy takes obs \(11,\), and walker2d gives obs \(17,\)"),
        ({"checkpoint": "bets"}, "did you mean `best`"),
        ({"episodes": 3}, "did you mean `eval_episodes`"),
        ({"eval_episodes": 0}, "at least 1"),
    ],
)
def test_bad_input(run, settings, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.evaluate(run[0], **settings)


def test_other_action_bounds_are_refused():
    class Strong(Steady):
        action_space = spaces.Box(-2, 2, (1,))

    with pytest.raises(jaxrl.ConfigError, match=r"acts from \[-1.0\] to \[1.0\]"):
        jaxrl.evaluate(small_trainer(Steady()).init(jax.random.key(0)).agent.policy, Strong())
