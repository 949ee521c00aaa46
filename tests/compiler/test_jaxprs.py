import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.compiler import Unsupported, jaxprs

X = jax.ShapeDtypeStruct((3,), np.float32)


def test_dead_code_is_dropped_and_constants_come_along():
    weights = jnp.array([1.0, 2.0, 3.0])
    traced, result = jaxprs.trace(lambda x, unused: (jnp.sort(x), jax.lax.mul(x, weights))[1], [X, X])
    (equation,) = traced.equations
    assert (equation.primitive, len(traced.inputs), result.shape) == ("mul", 2, (3,))
    np.testing.assert_array_equal(equation.inputs[1], [1, 2, 3])


def test_a_scans_operands_are_counted():
    def function(x, y):
        return jax.lax.scan(lambda c, row: ((c[1] * y, c[0] + row), c[0]), (x, -x), x)

    scan = jaxprs.trace(function, [X, X])[0].equations[-1]
    assert [scan.params[name] for name in ("constants", "carries", "length", "reverse")] == [1, 2, 3, False]


def test_tracing_stays_in_32_bits():
    with jax.enable_x64(True):
        assert jaxprs.trace(lambda x: x * jnp.ones(3), [X])[1].dtype == np.float32


def test_a_side_effect_is_refused():
    with pytest.raises(Unsupported, match="side effects"):
        jaxprs.trace(lambda x: (jax.debug.print("{}", x), x)[1], [X])
