"""The replay buffer, against a plain walk over the whole history."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl.algorithms.base import Transition
from jaxrl.algorithms.parts.replay import ReplayBuffer

ENVS, ROLLOUT = 3, 4


def filled(steps, seed=0):
    """A buffer of 20 rows after `steps` steps, and all those steps. An observation is its step's number."""
    rng, number = np.random.default_rng(seed), np.arange(steps * ENVS, dtype=np.float32).reshape(steps, ENVS)
    history = Transition(
        number,
        -number,
        None,
        np.float32(rng.normal(size=number.shape)),
        number + 0.5,
        *rng.random((2, steps, ENVS)) < 0.15,
    )
    rollouts = [jax.tree.map(lambda x, at=at: x[at : at + ROLLOUT], history) for at in range(0, steps, ROLLOUT)]
    replay = ReplayBuffer.create(rollouts[0], 55)
    for rollout in rollouts:
        replay = jax.jit(ReplayBuffer.add)(replay, rollout)
    return replay, history


@pytest.mark.parametrize("n_steps", [1, 3, 25])
@pytest.mark.parametrize("steps", [8, 20, 52])
def test_n_step_returns_stop_at_an_episodes_end_and_at_the_newest_step(steps, n_steps):
    replay, history = filled(steps, seed=steps + n_steps)
    sample = jax.device_get(jax.jit(lambda r: r.sample(jax.random.key(0), 600, n_steps, 0.9))(replay))
    for index, number in enumerate(sample.obs.astype(int)):
        (first, env), reward = divmod(number, ENVS), 0.0
        for time in range(first, min(first + n_steps, steps)):
            reward += 0.9 ** (time - first) * history.reward[time, env]
            if history.terminated[time, env] or history.truncated[time, env]:
                break
        discount = 0 if history.terminated[time, env] else 0.9 ** (time - first + 1)
        assert (sample.action[index], sample.next_obs[index]) == (-number, history.next_obs[time, env])
        assert (sample.reward[index], sample.discount[index]) == pytest.approx((reward, discount), abs=1e-5)


@pytest.mark.parametrize("steps", [8, 52])
def test_samples_are_uniform_over_the_latest_steps(steps):
    numbers, counts = np.unique(filled(steps)[0].sample(jax.random.key(0), 6000, 1, 0.9).obs, return_counts=True)
    np.testing.assert_array_equal(numbers, jnp.arange(max(steps - 20, 0) * ENVS, steps * ENVS))
    assert stats.chisquare(counts).pvalue > 1e-3
