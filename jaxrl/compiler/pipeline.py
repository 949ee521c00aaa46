"""Runs the stages, from a function to a `Kernel`."""

import hashlib
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from jaxrl.compiler import cache, jaxprs
from jaxrl.compiler.call import Kernel
from jaxrl.compiler.emit import emit
from jaxrl.compiler.graph import Unsupported
from jaxrl.compiler.handler import emit_handler
from jaxrl.compiler.scalarize import scalarize, spoil_unless_finite
from jaxrl.compiler.schedule import cost, schedule
from jaxrl.compiler.simplify import SimplifyingGraph
from jaxrl.compiler.target import Target


def lower(function: Callable[..., Any], arguments: Sequence[Any], width: int, fast_math: bool) -> tuple[str, Any]:
    """Returns the LLVM module, and the shapes of the function's result."""
    traced, result = jaxprs.trace(function, arguments)
    graph = SimplifyingGraph(fast_math)
    outputs = scalarize(graph, traced, jax.tree.leaves(arguments))
    if not outputs:
        raise Unsupported("a function with no result")
    if fast_math:
        outputs = spoil_unless_finite(graph, outputs)
    program = schedule(graph, outputs)
    sizes = [[leaf.size for leaf in jax.tree.leaves(tree) if leaf.size] for tree in (arguments, result)]
    handler = emit_handler(sizes[0], sizes[1], width, cost(graph, program))
    return emit(graph, program, outputs, width, fast_math) + handler, result


def compile_kernel(
    function: Callable[..., Any], arguments: Sequence[Any], *, fast_math: bool = False, target: Target | None = None
) -> Kernel:
    """Compiles `function` for arguments shaped like `arguments`: pytrees of small float32, int32 or bool arrays.

    Results are JAX's, up to rounding and the sign of zero. `fast_math` also takes every intermediate value to be finite
    and every angle to be below 10⁴; a lane with an input that is not finite then gives NaN for every float. Such a
    lane's comparisons may go either way, so each loop needs a limit on its rounds.

    Raises:
        Unsupported: The function uses a primitive or a type that the compiler lacks, or LLVM fails on this machine.
    """
    target = target or Target.host()
    module, result = lower(function, arguments, target.width, fast_math)
    return Kernel(target.machine_code(module), arguments, result)


def cached_kernel(
    identity: bytes,
    make_function: Callable[[], Callable[..., Any]],
    arguments: Sequence[Any],
    result: Any,
    *,
    fast_math: bool = False,
    target: Target | None = None,
) -> Kernel:
    """`compile_kernel` through the disk cache. On a hit nothing is traced, so the caller gives the result's shapes.

    `identity` must cover all that decides what the function computes. The compiler's own code and libraries, the shapes
    and the CPU are added here.
    """
    target = target or Target.host()
    shapes = [_shapes(arguments), _shapes(result)]
    ours = fingerprint(Path(__file__).parent, ["jax", "jaxlib", "llvmlite", "numpy"])
    key = hashlib.sha256(identity + ours + repr((shapes, fast_math, target)).encode()).hexdigest()
    code = cache.read(key)
    if code is None:
        module, actual = lower(make_function(), arguments, target.width, fast_math)
        if _shapes(actual) != _shapes(result):
            raise TypeError(f"the function returns {_shapes(actual)}, not {_shapes(result)}")
        code = target.machine_code(module)
        cache.write(key, code)
    return Kernel(code, arguments, result)


def fingerprint(folder: Path, packages: Sequence[str]) -> bytes:
    """Returns a hash of the Python files under `folder` and of the versions of `packages`."""
    digest = hashlib.sha256(repr([metadata.version(package) for package in packages]).encode())
    for path in sorted(folder.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def _shapes(tree: Any) -> list[tuple[str, tuple[int, ...]]]:
    return [(str(leaf.dtype), leaf.shape) for leaf in jax.tree.leaves(tree)]
