"""A kernel that cuts a vector into arrays. XLA makes an operation of each, and wakes a thread to share them."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp

from jaxrl.compiler import cache, handler, stack
from jaxrl.compiler.call import Kernel
from jaxrl.compiler.target import Target
from jaxrl.kernels import loops


@functools.cache
def split(shapes: tuple[tuple[int, ...], ...], target: Target) -> Kernel:
    """Builds the kernel that cuts one float32 vector into arrays of these shapes. None of them may be empty."""
    sizes = list(map(math.prod, shapes))
    lines = [handler.buffer_data("whole", "args", 0)]
    for index, (size, start) in enumerate(zip(sizes, itertools.accumulate(sizes, initial=0), strict=False)):
        lines += [
            handler.buffer_data(f"part{index}", "rets", index),
            loops.element(f"from{index}", "whole", sum(sizes), "%instance", start),
            loops.element(f"to{index}", f"part{index}", size, "%instance", 0),
            f"call ptr @memcpy(ptr %to{index}, ptr %from{index}, i64 {4 * size})",
        ]
    block = ["define internal void @block(ptr %frame, i64 %instance, i64 %unused) nounwind {", *lines, "ret void }"]
    entry = handler.emit_entry(sizes[0], 1, sum(sizes) // target.width)
    module = "\n".join(["declare ptr @memcpy(ptr, ptr, i64)", *block, stack.fixed_size(0), entry])
    code = cache.machine_code(module, target)
    whole, *parts = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((sum(sizes),), *shapes))
    return Kernel(code, [whole], parts)
