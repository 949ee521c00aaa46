"""Builds an ONNX graph a node at a time. Every size in it is a number, except that of the batch."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper


@dataclasses.dataclass(frozen=True)
class Tensor:
    """An input of the graph, or a node's output. Until its equation is fully converted, its shape may be unknown."""

    name: str
    shape: Any = None
    reshapes: "Tensor | None" = None  # If it was made by a reshape, this is the tensor that was reshaped.


Value = Tensor | np.ndarray
Conversion = Callable[..., Value | list[Value]]
"""Takes the graph, an equation and its operands, and gives its results in their right shapes and types."""


def ints(numbers: Iterable[int]) -> np.ndarray:
    return np.array(list(numbers), np.int64)


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class OnnxGraph:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        """Starts a graph whose inputs are all float32, with the batch on their first axis."""
        self._inputs, self._nodes = inputs, list[Any]()
        self._constants: dict[tuple[Any, ...], Any] = {}
        self.batch_size = self.op("Shape", inputs[0], end=1)

    def op(self, kind: str, *operands: Value, **attributes: Any) -> Tensor:
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, list(map(self._name, operands)), [name], name, **attributes))
        return Tensor(name)

    def cast(self, x: Value, dtype: Any) -> Value:
        return x.astype(dtype) if isinstance(x, np.ndarray) else self.op("Cast", x, to=element_type(dtype))

    def reshape(self, x: Value, shape: Sequence[Any]) -> Value:
        """Reshapes `x`. Reshapes that follow one another become one node, or none if they cancel."""
        if isinstance(x, np.ndarray):
            return x.reshape(shape)
        x = x.reshapes or x
        if x.shape == tuple(shape):
            return x
        sizes = ints(size if isinstance(size, int) else -1 for size in shape)
        return Tensor(self.op("Reshape", x, sizes).name, tuple(shape), x)

    def transpose(self, x: Value, order: Iterable[int]) -> Value:
        order = list(map(int, order))
        if isinstance(x, np.ndarray):
            return x.transpose(order)
        if order == sorted(order):
            return x
        return Tensor(self.op("Transpose", x, perm=order).name, x.shape and tuple(x.shape[axis] for axis in order))

    def slice(self, x: Value, cuts: Mapping[int, tuple[int, int, int]]) -> Value:
        """Slices `x`. `cuts` maps some of its axes to a start, a stop and a step."""
        if not cuts:
            return x
        starts, stops, steps = map(ints, zip(*cuts.values(), strict=True))
        return self.op("Slice", x, starts, stops, ints(cuts), steps)

    def finished(self, outputs: Mapping[str, tuple[Value, Any, Sequence[Any]]]) -> Any:
        """Returns the `onnx.GraphProto` without the nodes that no output needs. An output is (value, type, shape)."""
        needed = set(outputs)
        nodes = [helper.make_node("Identity", [self._name(x)], [name], name) for name, (x, *_) in outputs.items()]
        live = []
        for node in reversed(self._nodes + nodes):
            if node.output[0] in needed:
                live.append(node)
                needed.update(node.input)
        return helper.make_graph(
            live[::-1],
            "policy",
            [_declared(x.name, np.float32, x.shape) for x in self._inputs],
            [_declared(name, dtype, shape) for name, (_, dtype, shape) in outputs.items()],
            [constant for constant in self._constants.values() if constant.name in needed],
        )

    def _name(self, x: Value) -> str:
        if isinstance(x, Tensor):
            return x.name
        if (key := (x.dtype, x.shape, x.tobytes())) not in self._constants:
            self._constants[key] = numpy_helper.from_array(x, f"constant_{len(self._constants)}")
        return str(self._constants[key].name)


def _declared(name: str, dtype: Any, shape: Sequence[Any]) -> Any:
    return helper.make_tensor_value_info(name, element_type(dtype), ["batch", *shape[1:]])
