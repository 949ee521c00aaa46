"""Auto-reset, the rollout and evaluation."""

import jax
import numpy as np
import pytest

from jaxrl.envs.batched import AutoReset
from jaxrl.envs.tasks.hopper import Hopper
from jaxrl.loop import evaluation
from jaxrl.loop.rollout import collect
from tests.toys import Clock, Fragile, Steady, small_trainer

KEY = jax.random.key(0)


def rollout_of(env, **algo):
    return jax.jit(collect)(small_trainer(env, algo).init(KEY), KEY)[1:]


def test_the_last_observation_of_an_episode_is_kept():
    rollout, metrics = rollout_of(Clock(length=5))
    np.testing.assert_array_equal(rollout.obs[:7, 0, 0], [0, 1, 2, 3, 4, 0, 1])
    np.testing.assert_array_equal(rollout.next_obs[:7, 0, 0], [1, 2, 3, 4, 5, 1, 2])
    np.testing.assert_array_equal(np.flatnonzero(rollout.truncated[:, 0]), [4, 9, 14])
    assert not rollout.terminated.any()
    assert [metrics[f"train/{name}"] for name in ("episodes", "return_sum", "length_sum")] == [48, 48 * 15, 48 * 5]


def test_hoppers_observation_at_a_limit_is_that_of_the_bare_step():
    env = Hopper(max_episode_steps=1)
    before, action = AutoReset(env, 3).reset(KEY), np.full((3, 3), 0.5, np.float32)
    after, timestep, _ = AutoReset(env, 3).step(KEY, before, action)
    _, bare = jax.vmap(env.step, (None, 0, 0))(KEY, before.inner, action)
    assert timestep.truncated.all() and (after.obs != timestep.obs).all()
    np.testing.assert_array_equal(timestep.obs, bare.obs)


def test_every_episode_starts_from_a_new_state():
    rollout, _ = rollout_of(Hopper(max_episode_steps=1), rollout_steps=100)
    assert len(np.unique(rollout.obs.reshape(1600, 11), axis=0)) == 1600


def test_the_env_gets_clipped_actions_and_the_algorithm_its_own():
    rollout, metrics = rollout_of(Steady(), log_std_init=9.0)
    assert np.abs(rollout.action).max() > 100
    assert metrics["env/push"] == pytest.approx(1, abs=0.01)


@pytest.mark.filterwarnings("ignore:an evaluation episode ended early")
@pytest.mark.parametrize(("fault", "in_reward"), [(np.nan, 0), (np.inf, 1), (1e30, 0)])
def test_a_broken_env_is_reset_and_counted_and_poisons_nothing(fault, in_reward):
    result = small_trainer(Fragile(fault=fault, in_reward=in_reward)).run()
    assert result.summary["nonfinite_steps"] == result.metrics["env/nonfinite"].sum()
    assert result.summary["nonfinite_steps"] == pytest.approx(0.02 * 5120, rel=0.35)
    assert not result.diverged and np.isfinite(result.metrics["env/push"]).all()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result.state.replace(envs=None)))
    assert result.policy().obs_moments.var[0] == pytest.approx(1, abs=0.1)


def test_evaluation_scores_one_whole_episode_in_each_env():
    policy = small_trainer(Clock()).init(KEY).agent.policy
    np.testing.assert_array_equal(evaluation.play(policy, AutoReset(Clock(length=4), 3), KEY).returns, [10, 10, 10])
    uneven = np.asarray(evaluation.play(policy, AutoReset(Fragile(length=1000), 400), KEY).returns)
    assert uneven.mean() == pytest.approx(49, rel=0.2)  # Geometric, with one step in fifty breaking.


def test_evaluation_of_an_endless_env_ends(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EPISODE_STEPS", 50)
    policy = small_trainer(Steady()).init(KEY).agent.policy
    assert evaluation.play(policy, AutoReset(Steady(length=10**9), 1), KEY).returns == 50
    played = evaluation.play(policy, AutoReset(Fragile(length=10**9), 400), KEY)
    np.testing.assert_array_equal(played.cut, played.returns == 50)
    np.testing.assert_array_equal(played.nonfinite, played.returns < 50)
    assert not evaluation.play(policy, AutoReset(Steady(length=50), 1), KEY).cut
    with pytest.warns(UserWarning) as told:
        played.warn()
    assert "had not ended after 50 steps" in str(told[0].message) and "ended early" in str(told[1].message)
