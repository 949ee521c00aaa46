"""Assembles a kernel from the calls that it makes on one block of rows. Threads share the blocks."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.compiler import cache, handler, stack
from jaxrl.compiler.call import Kernel
from jaxrl.compiler.target import Target
from jaxrl.kernels import elementwise, loops, product
from jaxrl.kernels.program import MOST_WIDTH, Shape


class Block:
    """Collects the work on one block. Its methods take and return the names of pointers."""

    def __init__(self, count: int, target: Target) -> None:
        self.target, self._count = target, count
        self._lines: list[str] = []
        self._buffers: list[str] = []
        self._shapes: dict[str, list[Shape]] = {"args": [], "rets": []}
        self._functions: dict[str, str] = {}
        self._scratch: dict[str, int] = {}
        self._ones, self._tasks = 1, 0

    def begin_task(self) -> None:
        """Starts calls that share no array with the earlier ones, so that another thread may make them."""
        self._lines += ["ret void", f"task{self._tasks}:"]
        self._tasks += 1

    def argument(self, shape: Shape, shared: bool = False) -> str:
        """Declares the kernel's next argument. It has this shape for each block, unless the blocks share it."""
        return self._buffer("args", shape, shared)

    def result(self, shape: Shape) -> str:
        return self._buffer("rets", shape, False)

    def scratch(self, size: int, busy: Collection[str]) -> str:
        """Returns room for `size` numbers. It reuses room that is not `busy`, which is likely to be in the cache."""
        name = next((name for name in self._scratch if name not in busy), f"%scratch{len(self._scratch)}")
        self._scratch[name] = max(size, self._scratch.get(name, 0))
        return name

    def ones(self, count: int) -> str:
        self._ones = max(self._ones, count)
        return "@ones"

    def call(self, write: Callable[..., str], sizes: Sequence[Any], *pointers: str, **options: bool) -> None:
        """Calls the function that `write` makes. Layers of one shape share it."""
        text = write("$", *sizes, self.target.width, **options)
        name = self._functions.setdefault(text, f"part{len(self._functions)}")
        self._lines.append(f"call void @{name}({', '.join(f'ptr {pointer}' for pointer in pointers)})")

    def map(self, operation: str, size: int, *pointers: str) -> None:
        """Applies one of `elementwise`'s operations. The last pointer is the result's."""
        self.call(elementwise.mapped, (operation, len(pointers) - 1, size), *pointers)

    @contextlib.contextmanager
    def each_row(self, rows: int) -> Iterator[Callable[[str, int], str]]:
        """Repeats the calls inside for each row. It gives a function from an array and its row's size to that row."""
        before, loop, self._lines = self._lines, f"row{len(self._lines)}", []

        def row_of(pointer: str, size: int) -> str:
            name = f"{loop}.at{len(self._lines)}"
            self._lines.append(loops.element(name, pointer.removeprefix("%"), size, f"%{loop}", 0))
            return f"%{name}"

        yield row_of
        self._lines = [*before, loops.tiles(loop, rows, 1, "\n".join(self._lines))]

    def kernel(self, multiplications: int) -> Kernel:
        """Compiles the kernel. The work in one block, or one task of it, decides how many threads are worth waking."""
        room = [f"{name} = alloca [{size} x float], align 64" for name, size in self._scratch.items()]
        cost, tasks = multiplications // self.target.width, max(self._tasks, 1)
        cases = " ".join(f"i64 {task}, label %task{task}" for task in range(self._tasks))
        module = [
            loops.DECLARATIONS,
            f"@zeros = internal constant [{MOST_WIDTH} x float] zeroinitializer",
            f"@ones = internal constant [{self._ones} x float] [{', '.join(['float 1.0'] * self._ones)}]",
            *(text.replace("$", name) for text, name in self._functions.items()),
            stack.fixed_size(product.SPARSE_SCRATCH + sum(4 * size + 64 for size in self._scratch.values())),
            f"define internal void @block(ptr %frame, i64 %turn, i64 %unused) nounwind {stack.ATTRIBUTE} {{",
            f"%index = udiv i64 %turn, {tasks}",
            f"%task = urem i64 %turn, {tasks}",
            f"%instance = udiv i64 %index, {self._count}",
            *(*room, *self._buffers, f"switch i64 %task, label %whole [{cases}]", "whole:", *self._lines, "ret void }"),
            handler.emit_entry(math.prod(self._shapes["rets"][0]), self._count * tasks, cost),
        ]
        arguments, results = (
            [jax.ShapeDtypeStruct(one, jnp.float32) for one in side] for side in self._shapes.values()
        )
        return Kernel(cache.machine_code("\n".join(module), self.target), arguments, results)

    def _buffer(self, side: str, shape: Shape, shared: bool) -> str:
        index, which = len(self._shapes[side]), "%instance" if shared else "%index"
        name = f"{side}{index}"
        self._shapes[side].append(shape if shared else (self._count, *shape))
        self._buffers.append(handler.buffer_data(f"{name}.data", side, index))
        self._buffers.append(loops.element(name, f"{name}.data", math.prod(shape), which, 0))
        return f"%{name}"
