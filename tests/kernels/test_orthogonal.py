import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxrl.compiler import Target
from jaxrl.kernels.orthogonal import orthonormal
from jaxrl.networks import layers


def by_numpy(matrix):
    columns, triangle = np.linalg.qr(np.float64(matrix))
    return columns * np.sign(np.diagonal(triangle, axis1=-2, axis2=-1))[..., None, :]


@pytest.mark.parametrize("members", [(), (3,)])
def test_random_matrices_against_numpy(members):
    shapes = [(1, 1), (2, 2), (9, 1), (16, 16), (17, 5), (64, 64), (131, 77), (2**19 // 3 + 1, 3)]
    matrices = [np.random.default_rng(0).normal(size=(*members, *shape)).astype(np.float32) for shape in shapes]
    compiled = jax.jit(jax.vmap(orthonormal) if members else orthonormal)
    assert "jaxrl_simd" in compiled.lower(matrices).as_text()
    for actual, matrix in zip(compiled(matrices), matrices, strict=True):
        np.testing.assert_allclose(actual, by_numpy(matrix), atol=2e-5)


@pytest.mark.parametrize("rank", [0, 1, 20])
@pytest.mark.parametrize("scale", [1e-25, 1e-15, 1e-7, 1.0])
def test_dependent_or_tiny_columns_come_out_orthonormal(rank, scale):
    random = np.random.default_rng(rank)
    matrix = np.float32(scale * random.normal(size=(40, rank)) @ random.normal(size=(rank, 40)))
    (columns,) = np.asarray(jax.jit(orthonormal)([matrix]))
    np.testing.assert_allclose(columns.T @ columns, np.eye(40), atol=3e-6)
    if scale >= 1e-7:
        np.testing.assert_allclose(np.tril(columns.T @ matrix, -1), 0, atol=3e-5 * scale)


def test_a_nan_is_not_hidden():
    matrix = np.eye(5, dtype=np.float32)
    matrix[3, 0] = np.nan
    assert np.isnan(jax.jit(orthonormal)([matrix])[0]).any()


@pytest.mark.parametrize("shape", [(11, 64), (64, 3), (32, 32), (3, 3, 4, 16)])
def test_first_weights_are_flaxs(shape):
    ours, key = jax.jit(layers._orthogonal(1.5), static_argnums=1), jax.random.key(1)
    np.testing.assert_allclose(ours(key, shape), nn.initializers.orthogonal(1.5)(key, shape), atol=2e-5)


@pytest.mark.parametrize("width", [4, 8, 16])
def test_other_widths_of_vector(width, monkeypatch):
    target = dataclasses.replace(Target.host(), width=width)
    monkeypatch.setattr(Target, "host", lambda: target)
    matrix = np.random.default_rng(width).normal(size=(37, 21)).astype(np.float32)
    np.testing.assert_allclose(jax.jit(lambda one: orthonormal([one])[0])(matrix), by_numpy(matrix), atol=2e-5)
