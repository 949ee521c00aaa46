"""Runs the stages, from a function to a `Kernel`."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.compiler import cache, handler, tracing
from jaxrl.compiler.call import Imports, Kernel
from jaxrl.compiler.emit import emit
from jaxrl.compiler.graph import BOOL, FLOAT, Graph, Unsupported
from jaxrl.compiler.redo import Redo, emit_entry
from jaxrl.compiler.schedule import cost, schedule
from jaxrl.compiler.simplify import SimplifyingGraph
from jaxrl.compiler.target import Target
from jaxrl.compiler.transposing import Source

_STACK_FOR_CALLS = 2**20
"""The bytes of stack for another library's functions, which is what a thread on Windows has."""


def lower(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    width: int,
    fast_math: bool = False,
    double: bool = False,
    redoes: bool = False,
    sources: Sequence[Source] = (),
) -> tuple[str, Any]:
    """Returns the LLVM module for a function in the language of `lanes`, and the shapes of its result.

    `sources` has one for each input that is not empty. By default each row has its own inputs.
    """
    graph = SimplifyingGraph(fast_math, double)
    outputs, result = tracing.record(graph, function, arguments)
    if not outputs:
        raise Unsupported("a function with no result")
    if fast_math:
        outputs = _spoil_unless_finite(graph, outputs)
    program = schedule(graph, outputs)
    sizes = [[leaf.size for leaf in jax.tree.leaves(tree) if leaf.size] for tree in (arguments, result)]
    spare = _STACK_FOR_CALLS if any(graph.nodes[value].op == "call" for value in program.values()) else 0
    inputs = list(zip(sizes[0], sources or [Source()] * len(sizes[0]), strict=True))
    batch = handler.emit_batch(inputs, sizes[1], width, round(cost(program)), spare)
    entry = emit_entry(len(sizes[1]) - 1) if redoes else handler.PLAIN_ENTRY
    return emit(graph, program, outputs, width, fast_math) + batch + entry, result


def _spoil_unless_finite(graph: Graph, outputs: Sequence[int]) -> list[int]:
    """Makes every float output NaN where any input is not finite, which fast maths could otherwise hide."""
    finite = graph.const(True, BOOL)
    for value in [value for value, node in enumerate(graph.nodes) if (node.op, node.kind) == ("input", FLOAT)]:
        finite = graph.apply("and", finite, graph.apply("lt", graph.apply("abs", value), graph.const(np.inf, FLOAT)))
    nan = graph.const(np.nan, FLOAT)
    return [graph.apply("select", finite, value, nan) if graph.kind(value) == FLOAT else value for value in outputs]


def compile_kernel(
    function: Callable[..., Any], arguments: Sequence[Any], *, fast_math: bool = False, target: Target | None = None
) -> Kernel:
    """Compiles a JAX function for arguments shaped like `arguments`: pytrees of small arrays.

    They hold float32, int32, uint32 or bool, so a random key must be raw. Integers come out as in JAX, bit for bit, and
    floats up to rounding and the sign of zero.

    `fast_math` also takes every intermediate value to be finite and every angle to be below 10⁴. A lane with an input
    that is not finite then gives NaN for every float. Its comparisons may go either way, so each loop needs a limit.

    Raises:
        Unsupported: The function uses a primitive or a type that the compiler lacks, or LLVM fails on this machine.
    """
    target = target or Target.host()
    module, result = lower(tracing.from_jax(function, arguments), arguments, target.width, fast_math)
    return Kernel(target.machine_code(module, scheduled=True), arguments, result)


def cached_kernel(identity: bytes, function: Callable[..., Any], arguments: Sequence[Any], result: Any) -> Kernel:
    """`compile_kernel` through the disk cache. On a hit nothing is traced, so the caller gives the result's shapes.

    `identity` must cover all that decides what the function computes. The compiler's own code and libraries, the
    shapes, the CPU and JAX's way of drawing random bits are added here.
    """
    return cached_program(identity, _inlined(function, arguments), arguments, result)


def cached_rows_kernel(
    identity: bytes,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    results: Sequence[Any],
    rows: int,
    sources: Sequence[Source],
) -> Kernel:
    """Like `cached_kernel` under `vmap`, for a function of arrays that are not empty. Each has one of the `sources`."""

    def whole(like: Any, source: Source) -> jax.ShapeDtypeStruct:
        length = (source.table,) if source.table else () if source.run > 1 else (rows,)
        return jax.ShapeDtypeStruct((*length, *like.shape), like.dtype)

    code = _cached_code(identity, _inlined(function, arguments), arguments, results, Target.host(), sources=sources)
    return Kernel(code, list(map(whole, arguments, sources)), [whole(like, Source()) for like in results])


def _inlined(function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
    """Returns a JAX function in the language of `lanes`. It is traced only if it is called."""
    return lambda *given: tracing.from_jax(function, arguments)(*given)


def cached_program(
    identity: bytes,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    result: Any,
    *,
    fast_math: bool = False,
    double: bool = False,
    target: Target | None = None,
    imports: Imports | None = None,
    redo: Redo | None = None,
) -> Kernel:
    """Like `cached_kernel`, for a function in the language of `lanes`. With `double`, it computes in float64.

    With `redo`, the function returns its result and a float, which is above zero where `redo` must replace it.
    """
    if redo:
        result = result, jax.ShapeDtypeStruct((), np.float32)
    target = target or Target.host()
    options = {"fast_math": fast_math, "double": double, "redoes": redo is not None}
    code = _cached_code(identity, function, arguments, result, target.for_doubles() if double else target, **options)
    return Kernel(code, arguments, result, imports, redo)


def _cached_code(
    identity: bytes, function: Callable[..., Any], arguments: Sequence[Any], result: Any, target: Target, **options: Any
) -> bytes:
    """Returns the machine code for a function. The `options` are those of `lower`."""
    shapes = [_shapes(arguments), _shapes(result)]
    settings = options, target, jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    key = hashlib.sha256(identity + _own_fingerprint() + repr((shapes, settings)).encode()).hexdigest()
    code = cache.read(key)
    if code is None:
        module, actual = lower(function, arguments, target.width, **options)
        if _shapes(actual) != _shapes(result):
            raise TypeError(f"the function returns {_shapes(actual)}, not {_shapes(result)}")
        code = target.machine_code(module, scheduled=True)
        cache.write(key, code)
    return code


@functools.cache
def _own_fingerprint() -> bytes:
    return fingerprint(Path(__file__).parent, ["jax", "jaxlib", "llvmlite", "numpy"])


def fingerprint(folder: Path, packages: Sequence[str]) -> bytes:
    """Returns a hash of the Python files under `folder` and of the versions of `packages`."""
    digest = hashlib.sha256(repr([metadata.version(package) for package in packages]).encode())
    for path in sorted(folder.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def _shapes(tree: Any) -> list[tuple[str, tuple[int, ...]]]:
    return [(str(leaf.dtype), leaf.shape) for leaf in jax.tree.leaves(tree)]
