import numpy as np
import pytest

from jaxrl.compiler.graph import BOOL, FLOAT, INT, Graph
from jaxrl.compiler.simplify import SimplifyingGraph
from tests.compiler.reference import evaluate

SIGNATURES = [
    *[(op, kind, kind) for op in ("add", "sub", "mul", "max", "min", "eq", "ne", "lt", "le") for kind in (FLOAT, INT)],
    *[(op, kind, kind) for op in ("and", "or", "xor") for kind in (BOOL, INT)],
    *[("select", BOOL, kind, kind) for kind in (FLOAT, INT, BOOL)],
    *[("neg", FLOAT), ("neg", INT), ("abs", FLOAT), ("not", BOOL), ("to_float", INT), ("div", INT, INT)] * 2,
]


def random_values(graph, seed):
    """The same 300 random operations in any graph, rich in the constants and repeats that the rules look for."""
    rng = np.random.default_rng(seed)
    pools = {kind: [graph.input(slot, kind)] for slot, kind in enumerate((FLOAT, INT, BOOL))}
    pools[FLOAT].append(graph.input(3, FLOAT))
    values = []
    for _ in range(300):
        op, *kinds = SIGNATURES[rng.integers(len(SIGNATURES))]
        args = [
            graph.const(rng.choice([0, 1, -1, 2]), kind) if rng.random() < 0.3 else rng.choice(pools[kind][-5:]).item()
            for kind in kinds
        ]
        values.append(graph.apply(op, *args))
        kind = graph.kind(values[-1])
        pools[kind] += [values[-1], pools[kind][0]] if rng.random() < 0.3 else [values[-1]]
    return values


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("fast_math", [False, True])
def test_simplifying_changes_no_value(seed, fast_math):
    plain, simplified = Graph(), SimplifyingGraph(fast_math)
    before, after = random_values(plain, seed), random_values(simplified, seed)
    assert len(set(after) - set(simplified.constants)) < len(set(before))
    for x in (0.0, -1.5, 0.75) if fast_math else (0.0, -1.5, np.nan, np.inf):
        inputs = [np.float32(x), np.int32(seed - 9), np.bool_(seed % 2), np.float32(0.5)]
        np.testing.assert_array_equal(evaluate(simplified, after, inputs), evaluate(plain, before, inputs))


def test_zero_times_x_vanishes_only_with_fast_math():
    for fast_math in (False, True):
        graph = SimplifyingGraph(fast_math)
        x = graph.input(0, FLOAT)
        results = [graph.apply("mul", graph.const(0, FLOAT), x), graph.apply("sub", x, x)]
        assert [value in graph.constants for value in results] == [fast_math, fast_math]


def test_equal_expressions_are_shared():
    graph = SimplifyingGraph(fast_math=True)
    x, y = graph.input(0, FLOAT), graph.input(1, FLOAT)
    assert graph.apply("mul", x, y) == graph.apply("mul", graph.apply("neg", y), graph.apply("neg", x))
    graph.apply("div", x, y), graph.apply("div", graph.apply("abs", x), y)
    assert sum(node.op == "div" for node in graph.nodes) == 1
