"""The whole compiler, called from JAX, against JAX's own result."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrl.compiler import Target, compile_kernel, crew
from tests.compiler.programs import PROGRAMS, draw, random_program

SCALAR = jax.ShapeDtypeStruct((), np.float32)


def assert_close(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(np.float64(a), np.float64(b), rtol=5e-5, atol=1e-5)


def batched(function):
    return jax.jit(jax.vmap(function))


@pytest.mark.parametrize("name", PROGRAMS)
def test_primitives(name):
    inputs = draw(1, 37)
    expected = batched(PROGRAMS[name])(*inputs)
    for fast_math in (False, True):
        assert_close(batched(compile_kernel(PROGRAMS[name], draw(0), fast_math=fast_math))(*inputs), expected)


@pytest.mark.parametrize("seed", range(16))
def test_random_programs_at_forced_widths(seed):
    target = dataclasses.replace(Target.host(), width=(4, 8, 16, 32)[seed % 4])
    kernel = compile_kernel(random_program(seed), draw(0), fast_math=seed >= 8, target=target)
    assert_close(batched(kernel)(*draw(seed, 50)), batched(random_program(seed))(*draw(seed, 50)))


@pytest.fixture(scope="module")
def loops():
    return compile_kernel(PROGRAMS["nested loops"], draw(0))


@pytest.mark.parametrize("shape", [(), (0,), (1,), (15,), (16,), (17,), (3, 5), (2, 3, 7)])
def test_any_batch_shape(loops, shape):
    kernel, function = loops, PROGRAMS["nested loops"]
    for _ in shape:
        kernel, function = jax.vmap(kernel), jax.vmap(function)
    assert_close(jax.jit(kernel)(*draw(2, *shape)), jax.jit(function)(*draw(2, *shape)))


def test_shared_arguments_and_other_axes(loops):
    a, b, ints, flags = draw(3, 9)

    def nested(function):
        return jax.vmap(jax.vmap(function, (2, None, None, None)), (None, 0, 0, None))

    arguments = (np.moveaxis(a, 0, 2), b[:5], ints[:5], flags[0])
    assert_close(nested(loops)(*arguments), nested(PROGRAMS["nested loops"])(*arguments))


def test_a_wrong_shape_is_refused_before_it_reaches_machine_code(loops):
    with pytest.raises(TypeError, match="batch it with vmap"):
        loops(*draw(0, 5))


def test_threads_change_nothing():
    inputs, kernel = draw(4, 5003), batched(compile_kernel(PROGRAMS["nested loops"], draw(0)))
    crew.limit(1)
    alone = np.asarray(kernel(*inputs)[1])
    crew.limit(8, teams=2)
    with ThreadPoolExecutor(4) as pool:  # Callers at once keep XLA's pool busy, so that helpers come late.
        for shared in pool.map(lambda _: np.asarray(kernel(*inputs)[1]), range(200)):
            np.testing.assert_array_equal(shared, alone)


@pytest.mark.parametrize("fast_math", [False, True])
def test_a_nan_or_a_slow_lane_changes_no_other(fast_math):
    def halve_until_small(x):
        return lax.while_loop(lambda c: c[0] > 1, lambda c: (c[0] / 2, c[1] * 1.1 + c[0]), (x, x))[1]

    kernel = batched(compile_kernel(halve_until_small, [SCALAR], fast_math=fast_math))
    calm = np.linspace(0.5, 40, 40, dtype=np.float32)
    wild = calm.copy()
    wild[[3, 20]] = np.nan, 1e30
    others = np.delete(np.arange(40), [3, 20])
    np.testing.assert_array_equal(kernel(wild)[others], kernel(calm)[others])
    assert np.isnan(kernel(wild)[3])


def test_a_loop_does_not_wait_for_lanes_that_skip_it():
    def function(x):  # The loop would never end for x = 0.
        return lax.cond(x > 0, lambda: lax.while_loop(lambda y: y < 8, lambda y: 2 * y, x), lambda: -1.0)

    np.testing.assert_array_equal(batched(compile_kernel(function, [SCALAR]))(np.float32([0, 3, -2])), [-1, 12, -1])


def test_values_that_are_not_finite_come_out_as_in_jax():
    def function(x):
        return 0 * x, x - x, jnp.maximum(x, 1), jnp.argmax(jnp.stack([1.0, x])), 0 * jnp.log(x), x != x, jnp.sign(x)

    x = np.float32([np.nan, np.inf, -np.inf, -1, 2])
    assert_close(batched(compile_kernel(function, [SCALAR]))(x), jax.vmap(function)(x))


def test_fast_math_never_hides_an_input_that_is_not_finite():
    kernel = batched(compile_kernel(lambda x, y: 0 * x + y, [SCALAR, SCALAR], fast_math=True))
    np.testing.assert_array_equal(kernel(np.float32([np.nan, np.inf, 5]), np.float32([1, 1, 1])), [np.nan, np.nan, 1])


def test_fast_sines_keep_their_stated_accuracy():
    x = np.concatenate(
        [np.random.default_rng(0).uniform(-scale, scale, 50_000) for scale in (4, 1e4)], dtype=np.float32
    )
    sine, cosine = batched(compile_kernel(lambda x: (jnp.sin(x), jnp.cos(x)), [SCALAR], fast_math=True))(x)
    np.testing.assert_allclose(sine, np.sin(np.float64(x)), rtol=0, atol=2e-7)
    np.testing.assert_allclose(cosine, np.cos(np.float64(x)), rtol=0, atol=2e-7)
