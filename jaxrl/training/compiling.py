"""Compiles the driver's programs ahead of time, so that compiling is timed apart from training."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

_CPU_OPTIONS = {
    # By default XLA orders the operations so that threads can share them. A small network's operations take less time
    # than handing them over, and in this order an update runs 1.5 times as fast.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # A preference: without AVX-512 it changes nothing.
    "xla_cpu_prefer_vector_width": 512,
}


def compile_all(platform: str, *calls: tuple[Callable[..., Any], tuple[Any, ...]]) -> list[Any]:
    """Compiles each (function, arguments) side by side. Arguments may be shapes. Repeats in a process are free."""
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(_jit(function, platform).lower(*arguments).compile) for function, arguments in calls]
        return [job.result() for job in jobs]


@functools.cache
def _jit(function: Callable[..., Any], platform: str) -> Any:
    return jax.jit(function, compiler_options=_CPU_OPTIONS if platform == "cpu" else None)
