"""The pure parts, against worked values, NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl.algorithms.parts.normalizers import Moments, RewardScaler
from jaxrl.algorithms.parts.returns import gae, lambda_returns
from jaxrl.algorithms.parts.shuffle import permutations

KEY = jax.random.key(0)
jitted_permutations = jax.jit(permutations, static_argnums=(1, 2))


def test_gae_by_hand():
    # δ = [1 + .5·20 − 10, 2 + .5·30 − 20, 3 − 40, 4 + .5·60 − 50]; step 1 is truncated and step 2 terminated.
    reward, value, next_value = jnp.array([[1.0, 2, 3, 4], [10, 20, 40, 50], [20, 30, 99, 60]])
    steps = jnp.arange(4)
    advantage = gae(reward, value, next_value, steps == 2, steps == 1, 0.5, 0.5)
    np.testing.assert_allclose(advantage, [1 + 0.25 * -3, -3, -37, -16])


@pytest.mark.parametrize("seed", range(5))
def test_with_lambda_1_gae_is_the_return_within_the_episode(seed):
    rng = np.random.default_rng(seed)
    reward, value, last_value = rng.normal(size=(3, 40))
    terminated, truncated = rng.random((2, 40)) < 0.1
    done = terminated | truncated | (np.arange(40) == 39)
    next_value = np.where(done, last_value, np.roll(value, -1))
    advantage = gae(*map(jnp.asarray, (reward, value, next_value, terminated, truncated)), 0.9, 1.0)
    for start in range(40):
        end = start + done[start:].argmax()
        earned = [*reward[start : end + 1], 0 if terminated[end] else last_value[end]]
        assert advantage[start] + value[start] == pytest.approx(np.polyval(earned[::-1], 0.9), abs=1e-5)


@pytest.mark.parametrize("lam", [0.0, 0.6, 1.0])
def test_lambda_returns_are_the_weighted_mean_of_the_n_step_returns(lam):
    """This is their definition: equation 12.3 of Sutton and Barto 2018."""
    rng = np.random.default_rng(0)
    (reward, next_value), (terminated, truncated) = rng.normal(size=(2, 40)), rng.random((2, 40)) < 0.1
    found = np.asarray(lambda_returns(*map(jnp.asarray, (reward, next_value, terminated, truncated)), 0.9, lam))
    done, later = terminated | truncated | (np.arange(40) == 39), np.where(terminated, 0, next_value)
    for start in range(40):
        ends = range(start, start + done[start:].argmax() + 1)
        *shorter, longest = [np.polyval([later[end], *reward[start : end + 1][::-1]], 0.9) for end in ends]
        expected = (1 - lam) * np.polyval(shorter[::-1], lam) + lam ** len(shorter) * longest
        assert found[start] == pytest.approx(expected, abs=1e-5)


def test_moments_are_those_of_all_the_data_in_each_dimension():
    batches = np.random.default_rng(0).normal([0, 50, -3], [1, 0.1, 200], (20, 30, 3)) + np.arange(20)[:, None, None]
    moments = Moments.create((3,))
    for batch in batches:
        moments = moments.update(jnp.asarray(batch))
    np.testing.assert_allclose(moments.mean, batches.mean((0, 1)), rtol=1e-4)
    np.testing.assert_allclose(moments.var, batches.var((0, 1)), rtol=1e-4)
    np.testing.assert_array_equal(moments.normalize(jnp.array([1e9, -1e9, moments.mean[2]])), [10, -10, 0])


def test_moments_still_move_after_billions_of_samples():
    moments = Moments.create((1,)).replace(batches=jnp.int32(2**24)).update(jnp.ones((4096, 1)))
    assert (moments.batches, moments.mean[0]) == (2**24 + 1, pytest.approx(2**-24))


def test_rewards_are_scaled_by_the_spread_of_the_discounted_return():
    # The rewards themselves have no spread. Their running returns are 2, 3, 3.5 in every episode.
    reward, done = jnp.full((12, 1), 2.0), (jnp.arange(12) % 3 == 2)[:, None]
    scaler = RewardScaler.create(1)
    for part in (slice(0, 4), slice(4, 8), slice(8, 12)):
        scaler, scaled = scaler(reward[part], done[part], 0.5)
    np.testing.assert_allclose(scaled, 2 / np.std([2, 3, 3.5]), rtol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 5, 64, 100, 2048, 4097])
def test_permutations_are_permutations(size):
    np.testing.assert_array_equal(np.sort(jitted_permutations(KEY, 3, size)), np.tile(np.arange(size), (3, 1)))


@pytest.mark.parametrize("size", [5, 24, 128])
def test_permutations_are_uniform_in_places_and_in_neighbours(size):
    orders = np.asarray(jitted_permutations(KEY, 20_000, size))
    for place in (0, size // 2, size - 1):
        assert stats.chisquare(np.bincount(orders[:, place], minlength=size)).pvalue > 1e-3
        gaps = (orders[:, place] - orders[:, place - 1]) % size
        assert stats.chisquare(np.bincount(gaps, minlength=size)[1:]).pvalue > 1e-3
