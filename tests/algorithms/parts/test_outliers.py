"""The normalisers with outliers among their data, against NumPy's statistics of the same data without them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from jaxrl import parts
from jaxrl.algorithms.parts import shards


@jax.jit
def moments_of(batches):
    start = parts.Moments.create(batches.shape[2:])
    return jax.lax.scan(lambda moments, batch: (moments.update(batch), None), start, batches)[0]


def scaled(rewards, cap_outliers=True):
    """Takes rewards [batches, 50, envs], in episodes of 50 steps."""
    done = jnp.zeros(rewards.shape[1:], bool).at[-1].set(True)
    start = parts.RewardScaler.create(rewards.shape[2], cap_outliers)
    return jax.lax.scan(lambda scaler, reward: scaler(reward, done, 0.99), start, jnp.asarray(rewards, jnp.float32))


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("size", [1, 5, 16, 1000])
def test_a_spike_leaves_the_statistics_of_observations_as_they_were(size):
    scales, means = np.float32([1, 1e-3, 300, 0.3]), np.float32([0, 0, -50, 1e4])
    clean = normal(20_000 // size, size, 4) * scales + means
    usual = moments_of(clean)
    np.testing.assert_allclose(usual.var, clean.astype(float).var((0, 1)), rtol=0.01)
    assert usual.fence.capped == 0
    for sample in (0, 3, 9, 5000):
        for spike in (1e5, -1e9, 3e38):
            data = clean.copy()
            data[divmod(sample, size)] = spike
            found = moments_of(data)
            np.testing.assert_allclose(found.var, usual.var, rtol=0.1)
            assert (abs(found.mean - usual.mean) < 0.05 * scales).all() and found.fence.capped == 4


@pytest.mark.parametrize(("factor", "shift"), [(1e3, 0), (1, 1e3)])
def test_the_statistics_of_observations_follow_a_real_change(factor, shift):
    data = normal(200, 64, 1)
    data[100:] = data[100:] * factor + shift
    assert moments_of(data).var[0] == pytest.approx(data.var(), rel=0.15)


def test_a_constant_entry_is_ignored_until_it_moves_and_a_rare_flag_is_no_outlier():
    data = np.tile(np.float32([0.3, 0, -4321.1, 0, 0]), (200, 64, 1))
    data[..., 3], data[50::40, 7, 4] = 1e-5 * normal(200, 64), 1
    found = moments_of(data)
    np.testing.assert_array_equal(found.normalize(data[0, 0] + 0.001)[:3], 0)
    np.testing.assert_allclose(found.var[3:], data.astype(float).var((0, 1))[3:], rtol=1e-3)
    assert found.normalize(data[0, 0] + 1)[4] == 10 and found.fence.capped == 0
    jittering = [float(found.normalize(np.float32([0, 0, 0, value, 0]))[3]) for value in (3e-5, 1e-3)]
    assert jittering == [pytest.approx(0.3, rel=0.05), 0]


def test_a_spike_on_one_device_is_capped_on_all():
    data, mesh = normal(20, 50, 8), jax.make_mesh((2,), (shards.AXIS,), (jax.sharding.AxisType.Auto,))
    data[0, 0, 7] = 1e8

    def statistics(data):
        scaler = scaled(data)[0]
        found = [moments_of(rows.reshape(20, -1)) for rows in (data, data[:, :1, 1::2])]
        counts = [scaler.cap.capped, *(one.fence.capped for one in found)]
        return jnp.stack([scaler.moments.var, *(one.var for one in found), *counts])[None]

    split = {"in_specs": PartitionSpec(None, None, shards.AXIS), "out_specs": PartitionSpec(shards.AXIS)}
    first, second = jax.jit(jax.shard_map(statistics, mesh=mesh, check_vma=False, **split))(data)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, jax.jit(statistics)(data)[0], rtol=0.05)
    assert first[1] < 1.1 and first[3:].tolist() == [1, 1, 1]


def test_a_spike_hardly_moves_the_scale_of_rewards():
    clean = normal(100, 50, 8) - 1
    usual = jax.jit(scaled)(clean)[0]
    assert usual.moments.var == pytest.approx(scaled(clean, False)[0].moments.var.item(), rel=1e-5)
    for batch in (0, 50):
        for spike in (1e4, -1e6, 3e38):
            data = clean.copy()
            data[batch, 3, 2] = spike
            found, rewards = jax.jit(scaled)(data)
            assert found.moments.var < 1.5 * usual.moments.var and found.cap.capped == 1
            assert rewards[batch, 3, 2] == (10 if spike == 1e4 else 2.5) * np.sign(spike)


@pytest.mark.parametrize("size", [1e-3, 1, 1e6])
def test_a_sparse_reward_is_no_outlier_however_late_it_first_comes(size):
    data = np.zeros((100, 50, 8), np.float32)
    data[[70, 71, 90], 20, 3] = size
    found, rewards = jax.jit(scaled)(data)
    np.testing.assert_allclose(rewards, scaled(data, False)[1], rtol=1e-5)
    assert found.cap.capped == 0


def test_a_spike_that_came_before_the_first_sparse_reward_is_forgotten():
    clean = np.zeros((100, 50, 8), np.float32)
    clean[10:, 20, 3] = 1
    data = clean.copy()
    data[2, 0, 0] = -1e6
    assert jax.jit(scaled)(data)[0].moments.var == pytest.approx(scaled(clean, False)[0].moments.var.item(), rel=0.2)


def test_the_scale_of_rewards_follows_a_real_change():
    data = normal(100, 50, 8)
    data[50:] *= 1e5
    assert jax.jit(scaled)(data)[0].moments.var == pytest.approx(scaled(data, False)[0].moments.var.item(), rel=0.05)


@jax.jit
def cap_after(cap, rewards):
    """Takes rewards [episodes, steps]."""
    done = jnp.zeros(rewards.shape[1], bool).at[-1].set(True)
    return jax.lax.scan(lambda cap, reward: (cap.update(reward, done, done), None), cap, rewards)[0]


def test_a_reward_that_ends_its_episode_counts_in_full_unless_it_is_a_blow_up():
    rewards = np.ones((300, 200), np.float32)
    rewards[[5, 250], -1] = -2000
    cap = cap_after(parts.RewardCap.create(), rewards)
    found = cap(jnp.array([100.0, -2000, -2000, 1e6]), jnp.array([False, True, False, True]))
    assert found.tolist() == [100, -2000, -32, 32] and cap.capped == 0
    batches = rewards.reshape(75, 4, 200)[..., -50:].swapaxes(1, 2)
    np.testing.assert_allclose(scaled(batches)[1], scaled(batches, False)[1], rtol=1e-5)


@pytest.mark.parametrize(("size", "often", "seldom"), [(-2000, 40, 400), (1e6, 3, 20)])
def test_a_size_that_keeps_coming_back_counts_in_full_also_once_it_is_rare(size, often, seldom):
    def with_one_in(episodes):
        rewards = np.ones((10_000, 50), np.float32)
        rewards[7::episodes, 20] = size
        return rewards

    assert abs(cap_after(parts.RewardCap.create(), with_one_in(seldom))(size, False)) == 32
    cap = cap_after(parts.RewardCap.create(), with_one_in(often))
    for _ in range(5):
        assert cap(size, False) == size
        cap = cap_after(cap, with_one_in(10_000))


def test_an_array_in_tiny_units_is_standardised():
    data = np.concatenate([3e-7 * normal(20, 64, 2), np.full((20, 64, 1), 0.3, np.float32)], axis=2)
    np.testing.assert_allclose(moments_of(data).normalize(data[0] + np.float32([0, 0, 1])).std(0), [1, 1, 0], atol=0.2)
    data[..., 0] = normal(20, 64)
    data[..., 1] *= 10
    assert moments_of(data).normalize(data[0])[:, 1].std() == pytest.approx(3e-6 / 1e-4, rel=0.3)


def test_the_counts_of_rewards_by_size_are_those_of_plain_comparisons():
    sizes, random = np.float32(2.0) ** np.arange(-28, 36), np.random.default_rng(0)
    edges = [*sizes, *np.nextafter(np.float32(sizes), np.float32(0)), 0, 1e-40, 3e38, np.inf, np.nan, 0]
    spread = random.normal(size=200) * 10.0 ** random.uniform(-12, 12, 200)
    reward = np.float32([*edges, *spread]).reshape(-1, 2) * np.float32([1, -1])
    cap = parts.RewardCap.create().update(jnp.asarray(reward), reward > np.inf, reward > np.inf)
    assert cap.reached[0].tolist() == [(abs(reward) >= size).sum() for size in sizes]
