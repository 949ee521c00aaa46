"""Compiles a function of one instance to vector code with one instance in each lane.

XLA's CPU back end is slow on thousands of tiny operations, and a physics step is just that. The stages are:

1. `tracing` records a `graph` of scalars from a function in the language of `lanes`, `control` and `memory`. A JAX
   function joins it through `jaxprs` and `scalarize`, by the rules in `primitives`, and `expansions` for `jax.random`.
2. `simplify` folds constants as the graph grows; `schedule` drops dead code and moves the rest to where it runs least.
3. `emit` writes the kernel as LLVM IR, `handler` adds the entry point that XLA calls, and `target` makes machine code.
4. `call` makes a JAX function of it, and `cache` keeps it on disk. It runs on a `stack` of its own, shares its
   blocks with a `crew` of threads, and may leave single instances for Python to `redo`.

`fusion` finds such functions in JAX code that is written for whole batches.
"""

from jaxrl.compiler.call import Kernel, defaults_to_cpu
from jaxrl.compiler.graph import Unsupported
from jaxrl.compiler.pipeline import cached_kernel, cached_program, compile_kernel
from jaxrl.compiler.target import Target

__all__ = ["Kernel", "Target", "Unsupported", "cached_kernel", "cached_program", "compile_kernel", "defaults_to_cpu"]
