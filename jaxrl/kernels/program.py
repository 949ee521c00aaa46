"""Describes layers that treat each row of a batch by itself, so that a block of rows can go through them all at once.

A program's values are numbered: first its operands, and then the result of each layer. Shapes leave out the rows.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from jaxrl.kernels import elementwise, product

Shape = tuple[int, ...]

MOST_WEIGHTS, MOST_WIDTH = 512 * 512, 2048
"""The largest layer that a kernel takes. Each block of rows reads all the weights, so they must fit a core's cache."""

WEIGHTED = ("dense", "convolution", "layer_norm")
"""These kinds of layer take a value and two arrays of weights, which all rows share."""

_LEAST_SPARSE_WORK = 2**21
"""The fewest multiplications at which skipping zeros saves more than the gradient's transposes cost."""


class Layer(NamedTuple):
    """One step of a program.

    | kind | inputs | option |
    |---|---|---|
    | dense | x [..., n], weights [n, m], bias [m] | |
    | convolution | x [h, w, c], weights [window's h × w × c, m], bias [m] | the `Window` |
    | layer_norm | x [..., n], scale [n], bias [n] | epsilon |
    | columns | x [n] | the first column to take |
    | one of `plain.ELEMENTWISE` | one or two values of one shape | |
    """

    kind: str
    inputs: tuple[int, ...]
    shape: Shape
    option: Any = None


class Window(NamedTuple):
    """The size and the stride of a convolution, each for the rows and for the columns. It stays inside the image."""

    size: tuple[int, int]
    stride: tuple[int, int]

    def positions(self, image: Shape) -> tuple[int, int]:
        down, across = ((side - size) // stride + 1 for side, size, stride in zip(image, *self, strict=False))
        return down, across


class Program(NamedTuple):
    """Layers in the order in which they run. Each operand is read in one place only."""

    operands: tuple[Shape, ...]
    layers: tuple[Layer, ...]
    outputs: tuple[int, ...]

    @property
    def numbered(self) -> list[tuple[int, Layer]]:
        """Returns each layer with the number of its result."""
        return list(enumerate(self.layers, len(self.operands)))

    @property
    def weights(self) -> set[int]:
        """Returns the operands that have no rows."""
        return {value for layer in self.layers if layer.kind in WEIGHTED for value in layer.inputs[1:]}

    def shape(self, value: int) -> Shape:
        return self.operands[value] if value < len(self.operands) else self.layers[value - len(self.operands)].shape

    def size(self, value: int) -> int:
        return math.prod(self.shape(value))

    def depending_on(self, operands: Collection[int]) -> set[int]:
        """Returns these operands and every value that changes with them."""
        found = set(operands)
        for value, layer in self.numbered:
            if found.intersection(layer.inputs):
                found.add(value)
        return found

    def kept_for_gradients(self, operands: Collection[int]) -> tuple[int, ...]:
        """Returns the layers' results that are needed again to find the gradients of these operands."""
        moving, kept = self.depending_on(operands), set()
        for value, layer in self.numbered:
            if value not in moving:
                continue
            if layer.kind in elementwise.SLOPE_FROM_RESULT:
                kept.add(value)
            elif layer.kind in ("dense", "convolution"):
                kept.update(layer.inputs[:1] if layer.inputs[1] in moving else ())
            elif layer.kind not in ("columns", *elementwise.LINEAR):
                kept.update(layer.inputs)
        return tuple(sorted(value for value in kept if value >= len(self.operands)))

    def is_sparse(self, value: int, rows: int) -> bool:
        """Returns whether a layer's products skip zeros. Between two ReLUs, most inputs and gradients are zero."""
        kinds = {number: layer.kind for number, layer in self.numbered}
        x, weights, _ = self.layers[value - len(self.operands)].inputs
        readers = [layer.kind for layer in self.layers if value in layer.inputs]
        sizes = (rows * math.prod(self.shape(x)[:-1]), *self.shape(weights))
        between = kinds.get(x) == "relu" and readers == ["relu"]
        return between and min(sizes) >= product.DEPTH and math.prod(sizes) >= _LEAST_SPARSE_WORK

    def multiplications(self) -> int:
        """Returns about how many multiplications one row takes."""
        products = [layer for layer in self.layers if layer.kind in ("dense", "convolution")]
        if not products:
            return sum(math.prod(layer.shape) for layer in self.layers)
        return sum(math.prod(layer.shape) * self.shape(layer.inputs[1])[0] for layer in products)
