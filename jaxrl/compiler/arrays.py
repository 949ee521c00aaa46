"""Arrays of graph values. An array is a NumPy array of node indices, so moving data about costs no code."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxrl.compiler.graph import BOOL, FLOAT, INT, UINT, Graph, Unsupported

Array = np.ndarray


def kind_of(dtype: Any) -> str:
    if str(dtype) not in (FLOAT, INT, UINT, BOOL):
        raise Unsupported(f"the type {dtype}")
    return str(dtype)


def shaped(values: Iterable[int], shape: Sequence[int]) -> Array:
    return np.fromiter(values, np.int64).reshape(shape)


def flat(arrays: Iterable[Any]) -> list[int]:
    return [value for array in arrays for value in np.ravel(array).tolist()]


def unflat(values: Sequence[int], like: Iterable[Array]) -> list[Array]:
    """Cuts a list of values into arrays with the shapes of `like`, and so undoes `flat`."""
    remaining = iter(values)
    return [shaped((next(remaining) for _ in range(array.size)), array.shape) for array in like]


def constant(graph: Graph, numbers: np.ndarray) -> Array:
    kind = kind_of(numbers.dtype)
    return shaped((graph.const(number, kind) for number in numbers.flat), numbers.shape)


def each(function: Callable[..., int], *arrays: Any) -> Array:
    """Maps a function of scalar values over broadcast arrays."""
    broadcast = np.broadcast_arrays(*arrays)
    return shaped(map(function, *(array.ravel().tolist() for array in broadcast)), broadcast[0].shape)


def apply(graph: Graph, op: str, *arrays: Any) -> Array:
    return each(functools.partial(graph.apply, op), *arrays)


def grouped(array: Array, *groups: Sequence[int]) -> Array:
    """Merges each group of axes into one axis."""
    order = [axis for group in groups for axis in group]
    return array.transpose(order).reshape([math.prod(array.shape[axis] for axis in group) for group in groups])


def other_axes(rank: int, *taken: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if not any(axis in group for group in taken)]
