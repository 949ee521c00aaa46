"""The pure parts, against worked values, NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxrl.algorithms.parts.normalizers import Moments, RewardScaler
from jaxrl.algorithms.parts.returns import gae
from jaxrl.algorithms.parts.shuffle import permutations
from jaxrl.networks.distributions import Categorical, Gaussian, MultiCategorical, SquashedGaussian
from jaxrl.networks.matmul import matmul
from jaxrl.storage import statistics

KEY = jax.random.key(0)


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
    np.testing.assert_array_equal(np.sort(permutations(KEY, 3, size)), np.tile(np.arange(size), (3, 1)))


@pytest.mark.parametrize("size", [5, 24, 128])
def test_permutations_are_uniform_in_places_and_in_neighbours(size):
    orders = np.asarray(permutations(KEY, 20_000, size))
    for place in (0, size // 2, size - 1):
        assert stats.chisquare(np.bincount(orders[:, place], minlength=size)).pvalue > 1e-3
        gaps = (orders[:, place] - orders[:, place - 1]) % size
        assert stats.chisquare(np.bincount(gaps, minlength=size)[1:]).pvalue > 1e-3


def test_gaussian():
    mean, action = np.random.default_rng(0).normal(size=(2, 5, 3, 2))
    std = np.array([[0.5, 1], [2, 3], [1, 0.1]])
    ours, theirs = Gaussian(jnp.asarray(mean), jnp.log(std)), stats.norm(mean, std)
    np.testing.assert_allclose(ours.log_prob(action), theirs.logpdf(action).sum((1, 2)), rtol=1e-5)
    np.testing.assert_allclose(ours.entropy(), theirs.entropy().sum((1, 2)), rtol=1e-5)
    samples = jax.vmap(ours.sample)(jax.random.split(KEY, 1000))
    assert stats.kstest(np.ravel((samples - mean) / std), "norm").pvalue > 1e-3


def test_categorical():
    logits = jnp.array([[0.0, 2.0, -1.0], [5.0, 5.0, 6.0]])
    ours, chances = Categorical(logits), special.softmax(np.float64(logits), axis=1)
    np.testing.assert_allclose(ours.log_prob(jnp.array([2, 0])), np.log(chances[[0, 1], [2, 0]]), rtol=1e-5)
    np.testing.assert_allclose(ours.entropy(), stats.entropy(chances, axis=1), rtol=1e-5)
    np.testing.assert_array_equal(ours.mode(), [1, 2])
    counts = np.bincount(jax.vmap(ours.sample)(jax.random.split(KEY, 5000))[:, 0])
    assert stats.chisquare(counts, 5000 * chances[0]).pvalue > 1e-3


def test_multi_categorical():
    ours = MultiCategorical(jnp.array([[0.0, 2.0, -1.0, 1.0, 0.5]]), (3, 2), (2,))
    joint = np.outer(special.softmax([0.0, 2.0, -1.0]), special.softmax([1.0, 0.5]))
    assert ours.log_prob(jnp.array([[2, 1]]))[0] == pytest.approx(np.log(joint[2, 1]), rel=1e-5)
    assert ours.entropy()[0] == pytest.approx(stats.entropy(joint.ravel()), rel=1e-5)
    np.testing.assert_array_equal(ours.mode(), [[1, 0]])
    counts = np.bincount(np.asarray(jax.vmap(ours.sample)(jax.random.split(KEY, 5000)))[:, 0] @ [2, 1])
    assert stats.chisquare(counts, 5000 * joint.ravel()).pvalue > 1e-3


def test_squashed_gaussian():
    action, log_prob = SquashedGaussian(jnp.full((2000, 2), 0.3), jnp.full((2000, 2), -0.5)).sample_and_log_prob(KEY)
    before, normal = np.arctanh(np.float64(action)), stats.norm(0.3, np.exp(-0.5))
    assert stats.kstest(before.ravel(), normal.cdf).pvalue > 1e-3
    np.testing.assert_allclose(log_prob, np.log(normal.pdf(before) * np.cosh(before) ** 2).sum(axis=1), atol=1e-3)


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


@pytest.mark.parametrize("transform", [jax.grad, jax.jacfwd, jax.hessian])
def test_matmul_has_the_derivatives_of_a_plain_product(transform):
    x, w = jax.random.normal(KEY, (2, 5, 3)), jax.random.normal(KEY, (2, 3, 4))
    ours, plain = (
        jax.tree.leaves(jax.jit(jax.vmap(transform(lambda pair, dot=dot: jnp.tanh(dot(*pair)).sum())))((x, w)))
        for dot in (matmul, jnp.matmul)
    )
    for a, b in zip(ours, plain, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)
