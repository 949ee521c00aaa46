import functools

import jax
import numpy as np
import pytest

from jaxrl.kernels.chains import Factor, multiply


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("members", [(), (3,)])
def test_random_chains_against_numpy(seed, members):
    random, chains = np.random.default_rng(seed), []
    for length in (3, 1, 2, 3, 2):
        sides = random.choice([1, 2, 7, 16, 50, 1030 if length == 2 else 64], length + 1)
        flips = random.integers(2, size=length).astype(bool).tolist()
        shapes = [sides[index : index + 2][:: -1 if flip else 1] for index, flip in enumerate(flips)]
        chains.append(([random.normal(size=(*members, *shape)).astype(np.float32) for shape in shapes], flips))

    def products(matrices):
        return multiply([list(map(Factor, own, flips)) for own, (_, flips) in zip(matrices, chains, strict=True)])

    compiled = jax.jit(jax.vmap(products) if members else products)
    assert "jaxrl_simd" in compiled.lower([matrices for matrices, _ in chains]).as_text()
    for actual, (matrices, flips) in zip(compiled([matrices for matrices, _ in chains]), chains, strict=True):
        factors = [np.float64(one.mT if flip else one) for one, flip in zip(matrices, flips, strict=True)]
        expected = functools.reduce(np.matmul, factors)
        np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())
