"""The product that skips zeros, against NumPy and against JAX's own gradients."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxrl.networks import sparse
from jaxrl.networks.layers import MLP
from jaxrl.simd import Target
from jaxrl.simd.product import sparse_product
from jaxrl.simd.transpose import transpose


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("sizes", [(1, 64, 64), (3, 65, 65), (257, 127, 129), (256, 400, 300)])
def test_the_kernels_multiply_and_transpose_at_any_density_and_ragged_size(sizes, width):
    (rows, inner, columns), random = sizes, np.random.default_rng(width)
    density = np.array([0, 0.02, 0.5, 1])[:, None, None]
    left = np.float32(random.integers(-9, 9, (4, rows, inner)) * (random.random((4, rows, inner)) < density))
    right = np.float32(random.integers(-9, 9, (4, inner, columns)))
    left[2, -1, -1] = np.nan
    target = dataclasses.replace(Target.host(), width=width)
    np.testing.assert_array_equal(jax.jit(jax.vmap(sparse_product(*sizes, target)))(left, right), left @ right)
    np.testing.assert_array_equal(jax.jit(jax.vmap(transpose(inner, columns, target)))(right), right.swapaxes(1, 2))


def test_a_network_has_the_same_values_gradients_and_curvature_with_it():
    network, x = MLP((200, 170, 130), 3), jax.random.normal(jax.random.key(0), (2, 190, 5))
    params = network.init(jax.random.key(1), x[0])

    def loss(params, x):
        return (network.apply(params, x) ** 2).sum()

    def everything(params, x):
        return jax.vmap(lambda x: jax.jvp(jax.value_and_grad(loss, (0, 1)), (params, x), (params, x)))(x)

    with sparse.skipping_zeros():
        lowered = jax.jit(lambda *arguments: everything(*arguments)).lower(params, x)
        assert "sparse" not in str(jax.make_jaxpr(network.clone(activation=nn.tanh).apply)(params, x[0]))
    plain = jax.jit(everything).lower(params, x)
    assert "jaxrl_simd" in lowered.as_text() and "jaxrl_simd" not in plain.as_text()
    for ours, theirs in zip(*(jax.tree.leaves(one.compile()(params, x)) for one in (lowered, plain)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())
