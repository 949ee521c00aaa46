"""The kernel for a program's gradients. It takes a block of rows back through all the layers."""

import functools
import math
from typing import NamedTuple

from jaxrl.compiler.call import Kernel
from jaxrl.compiler.target import Target
from jaxrl.kernels import elementwise, normalization, patches, product
from jaxrl.kernels.block import Block
from jaxrl.kernels.program import Layer, Program
from jaxrl.kernels.transpose import transpose


class Wanted(NamedTuple):
    """Says what a kernel for gradients takes and gives. Each field has the numbers of values."""

    kept: tuple[int, ...]
    """These results of layers follow the operands as arguments."""
    given: tuple[int, ...]
    """The gradients of these outputs are the last arguments."""
    operands: tuple[int, ...]
    """The gradients of these are the results. Each block of rows gives its own gradient of a weight."""


@functools.cache
def backward(program: Program, wanted: Wanted, blocks: int, rows: int, target: Target) -> Kernel:
    block = Block(blocks, target)
    _Backward(program, wanted, block, rows).write()
    return block.kernel(rows * program.multiplications())


class _Backward:
    def __init__(self, program: Program, wanted: Wanted, block: Block, rows: int) -> None:
        self._program, self._block, self._rows = program, block, rows
        weights = program.weights

        def shape(value: int) -> tuple[int, ...]:
            return program.shape(value) if value in weights else (rows, *program.shape(value))

        arguments = (*range(len(program.operands)), *wanted.kept)
        self._values = {value: block.argument(shape(value), shared=value in weights) for value in arguments}
        self._gradients = {value: block.argument(shape(value)) for value in wanted.given}
        """This has the gradient so far of each value whose layer is still to come."""
        self._results = {value: block.result(shape(value)) for value in wanted.operands}
        self._sizes = {value: math.prod(shape(value)) for value in range(len(program.operands) + len(program.layers))}
        self._moving = program.depending_on(wanted.operands)
        self._in_use: list[str] = []
        """The layer at hand needs these arrays until it is done."""

    def write(self) -> None:
        steps = {"dense": self._dense, "convolution": self._convolution, "layer_norm": self._layer_norm}
        steps |= {"columns": self._columns, "add": self._add, "multiply": self._multiply}
        for value, layer in reversed(self._program.numbered):
            gradient = self._gradients.pop(value, None)
            if gradient and value in self._moving:
                self._in_use = [gradient]
                steps.get(layer.kind, self._activation)(value, layer, gradient)
                continue
            for source in set(layer.inputs) & set(self._results):  # No gradient comes through this layer.
                self._block.map("zero", self._sizes[source], self._results[source])

    def _dense(self, value: int, layer: Layer, gradient: str) -> None:
        block, (x, weights, bias) = self._block, layer.inputs
        inner, columns = self._program.shape(weights)
        rows, is_sparse = self._sizes[value] // columns, self._program.is_sparse(value, self._rows)
        transposed = self._scratch(inner * columns)
        if bias in self._results:
            block.call(product.dense, (1, rows, columns), block.ones(rows), gradient, "@zeros", self._results[bias])
        if weights in self._results and is_sparse:  # The gradient has more zeros than the input, so it goes first.
            spare = block.scratch(rows * columns, self._busy)
            block.call(transpose, (rows, columns), gradient, spare)
            block.call(product.sparse, (columns, rows, inner), spare, self._values[x], "@zeros", transposed)
            block.call(transpose, (columns, inner), transposed, self._results[weights])
        elif weights in self._results:
            self._outer_product((rows, inner, columns), self._values[x], gradient, transposed, self._results[weights])
        if x in self._moving:
            to_x, multiply = self._room_for(x), product.sparse if is_sparse else product.dense
            block.call(transpose, (inner, columns), self._values[weights], transposed)
            block.call(multiply, (rows, columns, inner), gradient, transposed, "@zeros", to_x)
            self._pass(x, to_x)

    def _outer_product(self, sizes: tuple[int, int, int], x: str, gradient: str, spare: str, result: str) -> None:
        """Writes xᵀ gradient, for x [rows, inner] and a gradient [rows, columns]."""
        block, (rows, inner, columns) = self._block, sizes
        if columns < min(inner, block.target.width):  # The wider side fills the vectors.
            block.call(product.dense, (columns, rows, inner), gradient, x, "@zeros", spare, transposed=True)
            block.call(transpose, (columns, inner), spare, result)
        else:
            block.call(product.dense, (inner, rows, columns), x, gradient, "@zeros", result, transposed=True)

    def _convolution(self, value: int, layer: Layer, gradient: str) -> None:
        """Takes one image at a time, so that its patches stay in the cache."""
        block, (x, weights, bias) = self._block, layer.inputs
        image, (inner, columns) = self._program.shape(x), self._program.shape(weights)
        positions = math.prod(layer.shape[:-1])
        cut, transposed, term = (self._scratch(size * inner) for size in (positions, columns, columns))
        for source in {weights, bias} & set(self._results):
            block.map("zero", self._sizes[source], self._results[source])
        with block.each_row(self._rows) as row_of:
            own = row_of(gradient, positions * columns)
            if bias in self._results:
                block.call(product.dense, (1, positions, columns), block.ones(positions), own, "@zeros", term)
                block.map("add", columns, term, self._results[bias], self._results[bias])
            if weights in self._results:
                block.call(
                    patches.patches, (image, layer.option, False), row_of(self._values[x], math.prod(image)), cut
                )
                self._outer_product((positions, inner, columns), cut, own, transposed, term)
                block.map("add", inner * columns, term, self._results[weights], self._results[weights])
        if x in self._moving:
            to_x = self._room_for(x)
            block.call(transpose, (inner, columns), self._values[weights], transposed)
            with block.each_row(self._rows) as row_of:
                own, to_image = row_of(gradient, positions * columns), row_of(to_x, math.prod(image))
                block.call(product.dense, (positions, columns, inner), own, transposed, "@zeros", cut)
                block.map("zero", math.prod(image), to_image)
                block.call(patches.patches, (image, layer.option, True), to_image, cut)
            self._pass(x, to_x)

    def _layer_norm(self, value: int, layer: Layer, gradient: str) -> None:
        (x, scale, bias), columns = layer.inputs, layer.shape[-1]
        sums = []
        if scale in self._results or bias in self._results:
            sums = [self._results.get(source) or self._scratch(columns) for source in (scale, bias)]
        for total in sums:
            self._block.map("zero", columns, total)
        to_x, sizes = self._room_for(x), (self._sizes[x] // columns, columns, layer.option, bool(sums))
        self._block.call(normalization.gradients, sizes, self._values[x], self._values[scale], gradient, to_x, *sums)
        self._pass(x, to_x)

    def _columns(self, value: int, layer: Layer, gradient: str) -> None:
        (x,) = layer.inputs
        to_x, sizes = self._room_for(x), (self._rows, self._program.size(x), layer.option, layer.shape[0], True)
        self._block.map("zero", self._sizes[x], to_x)
        self._block.call(patches.columns, sizes, to_x, gradient)
        self._pass(x, to_x)

    def _add(self, value: int, layer: Layer, gradient: str) -> None:
        for source in layer.inputs:
            if source in self._results:
                self._block.map("copy", self._sizes[source], gradient, self._results[source])
            self._pass(source, gradient)

    def _multiply(self, value: int, layer: Layer, gradient: str) -> None:
        for source, other in (layer.inputs, layer.inputs[::-1]):
            if source in self._moving:
                to_source = self._room_for(source)
                self._block.map("multiply", self._sizes[source], gradient, self._values[other], to_source)
                self._pass(source, to_source)

    def _activation(self, value: int, layer: Layer, gradient: str) -> None:
        (x,) = layer.inputs
        needed = (
            [] if layer.kind in elementwise.LINEAR else [value if layer.kind in elementwise.SLOPE_FROM_RESULT else x]
        )
        self._in_use = []  # The result may take the gradient's place.
        to_x = self._room_for(x)
        self._block.map(
            f"{layer.kind}_gradient", self._sizes[x], gradient, *map(self._values.__getitem__, needed), to_x
        )
        self._pass(x, to_x)

    @property
    def _busy(self) -> list[str]:
        return [*self._gradients.values(), *self._in_use]

    def _scratch(self, size: int) -> str:
        self._in_use.append(self._block.scratch(size, self._busy))
        return self._in_use[-1]

    def _room_for(self, value: int) -> str:
        """Returns where to write a gradient of this value, before `_pass` takes it."""
        return self._results.get(value) or self._scratch(self._sizes[value])

    def _pass(self, value: int, gradient: str) -> None:
        """Adds to the gradient of a layer's result. An operand has one reader, so its gradient is already final."""
        if value not in self._moving or value in self._results:
            return
        if earlier := self._gradients.pop(value, None):
            total = self._block.scratch(self._sizes[value], self._busy)
            self._block.map("add", self._sizes[value], earlier, gradient, total)
            gradient = total
        self._gradients[value] = gradient
