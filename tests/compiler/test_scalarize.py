import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.compiler import Unsupported
from jaxrl.compiler.graph import Graph
from jaxrl.compiler.simplify import SimplifyingGraph
from tests.compiler.programs import PROGRAMS, draw
from tests.compiler.reference import flatten, run_in_numpy


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_graph_computes_what_jax_does(name):
    expected = jax.jit(PROGRAMS[name])
    for seed in range(3):
        actual = run_in_numpy(Graph(), PROGRAMS[name], *draw(seed))
        wanted = flatten(expected(*draw(seed)))
        assert [x.dtype for x in actual] == [x.dtype for x in wanted]
        np.testing.assert_allclose(np.float64(actual), np.float64(wanted), rtol=2e-5, atol=2e-6)


def test_moving_data_adds_no_operations():
    graph = SimplifyingGraph()
    run_in_numpy(graph, lambda a, b, *_: (a.T[::-1].at[1].set(b[:3]), a[np.array([2, 0])]), *draw(0))
    assert {node.op for node in graph.nodes} <= {"input", "const"}


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (jax.lax.erf, "primitive `erf`"),
        (jnp.sort, "primitive `sort`"),
        (lambda x: jax.random.key(x[0].astype(int)), "type key"),
        (lambda x: jax.random.bits(jax.random.key(x[0].astype(int), impl="rbg")), "another generator"),
        (lambda x: jax.random.key(x[0].astype(int)) == jax.random.key(0), "primitive `eq` on keys"),
        (lambda x: jax.lax.cond(x[0] > 0, jax.lax.lgamma, jnp.sin, x), "primitive `lgamma`"),
        (lambda x: x.astype(jnp.bfloat16), "type bfloat16"),
    ],
)
def test_what_is_unsupported_is_named(function, named):
    with pytest.raises(Unsupported, match=named):
        run_in_numpy(Graph(), function, np.ones(3, np.float32))
