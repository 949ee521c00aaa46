"""Each operation's machine code against its meaning in NumPy, and the code for other processors."""

import ctypes
import itertools
import re

import numpy as np
import pytest

from jaxrl.compiler import Target, Unsupported, pipeline, target, tracing
from jaxrl.compiler.emit import emit
from jaxrl.compiler.graph import BOOL, FLOAT, INT, OPERATIONS, UINT, Graph
from jaxrl.compiler.schedule import schedule
from tests.compiler.programs import PROGRAMS, draw
from tests.compiler.reference import evaluate

EDGES = {
    FLOAT: [0, 1, -2.5, 0.5, 3e9, np.inf, -np.inf, np.nan],
    INT: [0, 1, -1, 7, -7, 2, 2**31 - 1, -(2**31)],
    UINT: [0, 1, 7, 2**31, 2**32 - 129, 2**32 - 1],
    BOOL: [False, True],
}
UNARY = {
    FLOAT: "neg abs to_int to_uint as_int as_uint sqrt floor ceil rint sin cos tanh exp log",
    INT: "neg abs not to_float as_float as_uint",
    UINT: "neg not to_float as_float as_int",
    BOOL: "not",
}
BINARY = {
    FLOAT: "add sub mul div rem max min eq ne lt le pow atan2",
    INT: "add sub mul div rem max min and or xor eq ne lt le",
    UINT: "add sub mul div rem max min and or xor eq ne lt le",
    BOOL: "max min and or xor eq ne lt le",
}


def test_the_lists_above_miss_no_operation():
    elsewhere = {"select", "any", "spread", "shl", "lshr", "ashr"}
    assert {*" ".join([*UNARY.values(), *BINARY.values()]).split(), *elsewhere} == set(OPERATIONS)


@pytest.mark.parametrize("kind", EDGES)
def test_every_operation_at_its_edges(kind):
    graph, width = Graph(), 4
    x, y = graph.input(0, kind), graph.input(1, kind)
    outputs = [graph.apply(op, x) for op in UNARY[kind].split()] + [
        graph.apply(op, x, y) for op in BINARY[kind].split()
    ]
    outputs.append(graph.apply("select", graph.apply("lt", x, y), x, y))
    module = emit(graph, schedule(graph, outputs), outputs, width).replace("define internal", "define")
    address = target.link(f"edges_{kind}", Target.host().machine_code(module), "kernel")
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)
    for pairs in np.array(list(itertools.product(EDGES[kind], repeat=2)), kind).reshape(-1, width, 2):
        slots = np.ascontiguousarray(pairs.T, INT if kind == BOOL else kind)
        results = np.zeros((len(outputs), width), INT)
        kernel(slots.ctypes.data, results.ctypes.data)
        expected = np.array([np.float64(evaluate(graph, outputs, pair)) for pair in pairs]).T
        for value, result, wanted in zip(outputs, results, expected, strict=True):
            is_float = graph.kind(value) == FLOAT
            actual = result if graph.kind(value) == BOOL else result.view(graph.kind(value))
            np.testing.assert_allclose(actual, wanted, rtol=1e-6 * is_float, err_msg=f"{graph.nodes[value].op} {pairs}")


@pytest.mark.parametrize(
    ("features", "width"), [("+avx,+avx2,+avx512f", 16), ("+avx,+avx2,-avx512f", 8), ("+sse2,-avx", 4), ("+neon", 4)]
)
def test_the_width_follows_the_cpu(features, width):
    assert target.natural_width(features) == width


@pytest.mark.parametrize(
    ("other", "fused_multiply_add"),
    [
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 16), r"vfn?m(add|sub)\d+ps.*zmm"),
        (Target("x86_64-unknown-linux-gnu", "haswell", "", 8), r"vfn?m(add|sub)\d+ps.*ymm"),
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 4), r"fml[as]\s+v\d+\.4s"),
        (Target("arm64-apple-darwin", "apple-m1", "", 4), r"fml[as]\.4s"),
    ],
)
def test_other_processors_get_their_own_vector_instructions(other, fused_multiply_add):
    module, _ = pipeline.lower(
        tracing.from_jax(PROGRAMS["nested loops"], draw(0)), draw(0), other.width, fast_math=True
    )
    assert len(other.machine_code(module)) > 1000
    machine, parsed = other._prepare(module)
    assert re.search(fused_multiply_add, machine.emit_assembly(parsed))


def test_an_unknown_processor_is_named():
    with pytest.raises(Unsupported, match="riscv32"):
        Target("riscv32-unknown-linux-gnu", "", "", 4).machine_code("")
