import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from jaxrl.compiler import compile_kernel

FUNCTIONS = {
    "exp": (jnp.exp, np.exp, 3),
    "log": (jnp.log, np.log, 3),
    "tanh": (jnp.tanh, np.tanh, 3),
    "expm1": (jnp.expm1, np.expm1, 6),
    "logistic": (jax.nn.sigmoid, scipy.special.expit, 6),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_float64_over_the_whole_range(name):
    ours, exact, last_places = FUNCTIONS[name]
    random, tiny = np.random.default_rng(0), np.finfo(np.float32).tiny
    any_bits = random.integers(2**32, size=200_000, dtype=np.uint32).view(np.float32)
    usual = [random.uniform(-limit, limit, 100_000) for limit in (2, 110)]
    with np.errstate(all="ignore"):
        x = np.concatenate([any_bits[abs(any_bits) > 4 * tiny], *usual, [0, 1, np.inf, -np.inf, np.nan]]).astype("f")
        expected = exact(x.astype(np.float64))
        rounded = expected.astype(np.float32)
    actual = np.asarray(jax.jit(jax.vmap(compile_kernel(ours, [np.float32(0)])))(x))
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    allowed = np.where(abs(rounded[finite]) < 2 * tiny, 2 * tiny, last_places * np.spacing(abs(rounded[finite])))
    assert (abs(actual[finite] - expected[finite]) <= allowed).all()
