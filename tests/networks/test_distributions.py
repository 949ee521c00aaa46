"""The action distributions against SciPy, and the dense layer's product against the plain one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxrl.networks.distributions import Categorical, Gaussian, MultiCategorical, SquashedGaussian
from jaxrl.networks.matmul import matmul

KEY = jax.random.key(0)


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


@pytest.mark.parametrize("transform", [jax.grad, jax.jacfwd, jax.hessian])
def test_matmul_has_the_derivatives_of_a_plain_product(transform):
    x, w = jax.random.normal(KEY, (2, 5, 3)), jax.random.normal(KEY, (2, 3, 4))
    ours, plain = (
        jax.tree.leaves(jax.jit(jax.vmap(transform(lambda pair, dot=dot: jnp.tanh(dot(*pair)).sum())))((x, w)))
        for dot in (matmul, jnp.matmul)
    )
    for a, b in zip(ours, plain, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)
