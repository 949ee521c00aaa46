"""A whole multi-layer perceptron as two kernels, one for its values and one for its gradients.

The batch comes in blocks of rows, which threads share. A block goes through all the layers while it is in the cache.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.compiler import cache, handler, stack
from jaxrl.compiler.call import Kernel
from jaxrl.compiler.target import Target
from jaxrl.kernels import loops, product
from jaxrl.kernels.activations import activate
from jaxrl.kernels.transpose import transpose

MOST_ROWS, MOST_WIDTH = 128, 512
"""The most rows in a block and the widest layer, which hold each thread's scratch space to 2 MB."""
_LEAST_SPARSE_WORK = 2**21
"""The fewest multiplications at which skipping zeros saves more than the gradient's transposes cost."""

_Shape = tuple[int, ...]


class Perceptron(NamedTuple):
    blocks: int
    rows: int
    """The number of rows in each block."""
    widths: tuple[int, ...]
    """The width of the input and of each layer. The last layer has no activation."""
    activation: str
    """One of "tanh", "relu" and "elu"."""

    @property
    def layers(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise(self.widths))

    def is_sparse(self, layer: int) -> bool:
        """Returns whether a layer's products skip zeros. Between two ReLUs, most inputs and gradients are zero."""
        sizes = (self.rows, *self.layers[layer])
        between = self.activation == "relu" and 0 < layer < len(self.layers) - 1
        return between and min(sizes) >= product.DEPTH and math.prod(sizes) >= _LEAST_SPARSE_WORK


@functools.cache
def forward(net: Perceptron, target: Target) -> Kernel:
    """Builds the kernel that takes the input and each layer's weights and bias, and gives each layer's values."""
    block = _Block(net, target)
    x = block.argument(net.rows, net.widths[0])
    weights = [block.argument(*shape, shared=True) for shape in net.layers]
    biases = [block.argument(width, shared=True) for width in net.widths[1:]]
    for layer, (inner, columns) in enumerate(net.layers):
        y, multiply = block.result(net.rows, columns), product.sparse if net.is_sparse(layer) else product.dense
        block.call(multiply, (net.rows, inner, columns), x, weights[layer], biases[layer], y)
        if layer < len(net.layers) - 1:
            block.call(activate, (net.activation, net.rows * columns), y, backward=False)
        x = y
    return block.kernel()


@functools.cache
def backward(net: Perceptron, of_input: bool, of_weights: bool, target: Target) -> Kernel:
    """Builds the kernel that takes each layer's input and weights and the output's gradient, and gives gradients.

    Those that are asked for come in this order: of the input, of each layer's weights, and of each layer's bias. Each
    block of rows gives its own.
    """
    block, rows = _Block(net, target), net.rows
    inputs = [block.argument(rows, width) for width in net.widths[:-1]]
    weights = [block.argument(*shape, shared=True) for shape in net.layers]
    gradient = block.argument(rows, net.widths[-1])
    to_input = block.result(rows, net.widths[0]) if of_input else ""
    to_weights = [block.result(*shape) for shape in net.layers if of_weights]
    to_biases = [block.result(width) for width in net.widths[1:] if of_weights]
    spare, other = (block.scratch(rows * max(net.widths[1:])) for _ in range(2))
    turned = block.scratch(max(map(math.prod, net.layers)))
    for layer, (inner, columns) in reversed(list(enumerate(net.layers))):
        x, multiply = inputs[layer], product.sparse if net.is_sparse(layer) else product.dense
        if of_weights:
            block.call(product.dense, (1, rows, columns), "@ones", gradient, "@zeros", to_biases[layer])
            if net.is_sparse(layer):  # The gradient has more zeros than the input, so it goes on the left.
                block.call(transpose, (rows, columns), gradient, spare)
                block.call(multiply, (columns, rows, inner), spare, x, "@zeros", turned)
                block.call(transpose, (columns, inner), turned, to_weights[layer])
            elif columns < min(inner, target.width):  # The wider side fills the vectors.
                block.call(multiply, (columns, rows, inner), gradient, x, "@zeros", turned, transposed=True)
                block.call(transpose, (columns, inner), turned, to_weights[layer])
            else:
                block.call(multiply, (inner, rows, columns), x, gradient, "@zeros", to_weights[layer], transposed=True)
        if layer or of_input:
            block.call(transpose, (inner, columns), weights[layer], turned)
            block.call(multiply, (rows, columns, inner), gradient, turned, "@zeros", spare if layer else to_input)
        if layer:
            block.call(activate, (net.activation, rows * inner), spare, x, backward=True)
            gradient, spare, other = spare, other, spare
    return block.kernel()


class _Block:
    """Collects the work on one block of rows. Its methods return the names of pointers."""

    def __init__(self, net: Perceptron, target: Target) -> None:
        self._net, self._target = net, target
        self._lines: list[str] = []
        self._shapes: dict[str, list[_Shape]] = {"args": [], "rets": []}
        self._names: dict[str, str] = {}
        has_sparse = any(map(net.is_sparse, range(len(net.layers))))
        self._scratch_bytes = product.SPARSE_SCRATCH if has_sparse else 0

    def argument(self, *shape: int, shared: bool = False) -> str:
        """Declares the kernel's next argument. It has this shape for each block, unless the blocks share it."""
        return self._buffer("args", shape, shared)

    def result(self, *shape: int) -> str:
        return self._buffer("rets", shape, False)

    def scratch(self, size: int) -> str:
        name = f"%scratch{len(self._lines)}"
        self._lines.append(f"{name} = alloca [{size} x float], align 64")
        self._scratch_bytes += 4 * size
        return name

    def call(self, write: Callable[..., str], sizes: Sequence[Any], *pointers: str, **options: bool) -> None:
        """Calls the function that `write` makes. Layers of one shape share it."""
        name = self._names.setdefault(write("$", *sizes, self._target.width, **options), f"part{len(self._names)}")
        self._lines.append(f"call void @{name}({', '.join(f'ptr {pointer}' for pointer in pointers)})")

    def kernel(self) -> Kernel:
        net, target, body = self._net, self._target, "\n".join(self._lines)
        cost = net.rows * sum(map(math.prod, net.layers)) // target.width
        module = "\n".join(
            [
                loops.DECLARATIONS,
                f"@zeros = internal constant [{max(net.widths)} x float] zeroinitializer",
                f"@ones = internal constant [{net.rows} x float] [{', '.join(['float 1.0'] * net.rows)}]",
                *(text.replace("$", name) for text, name in self._names.items()),
                stack.fixed_size(self._scratch_bytes),
                f"define internal void @block(ptr %frame, i64 %index, i64 %unused) nounwind {stack.ATTRIBUTE} {{",
                f"%instance = udiv i64 %index, {net.blocks}\n{body}\nret void }}",
                handler.emit_entry(math.prod(self._shapes["rets"][0]), 1, net.blocks, cost),
            ]
        )
        arguments, results = (
            [jax.ShapeDtypeStruct(one, jnp.float32) for one in side] for side in self._shapes.values()
        )
        return Kernel(cache.machine_code(module, target), arguments, results)

    def _buffer(self, side: str, shape: _Shape, shared: bool) -> str:
        index, which = len(self._shapes[side]), "%instance" if shared else "%index"
        name = f"{side}{index}"
        self._shapes[side].append(shape if shared else (self._net.blocks, *shape))
        self._lines.append(handler.buffer_data(f"{name}.data", side, index))
        self._lines.append(loops.element(name, f"{name}.data", math.prod(shape), which, 0))
        return f"%{name}"
