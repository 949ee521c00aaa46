"""Compares the values of settings exactly, also where they hold arrays, for which `==` gives no single answer."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any


def same(one: Any, other: Any) -> bool:
    """Returns whether two values have the same types and contents throughout. NaN is the same as NaN."""
    if one is other:
        return True
    if type(one) is not type(other) or isinstance(one, type):
        return False
    if hasattr(one, "dtype") and hasattr(one, "__array__"):
        return (one.dtype, one.shape) == (other.dtype, other.shape) and _bytes(one) == _bytes(other)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict):
        return same(list(one.items()), list(other.items()))
    if isinstance(one, functools.partial):
        return same((one.func, one.args, one.keywords), (other.func, other.args, other.keywords))
    if dataclasses.is_dataclass(one):
        return all(same(getattr(one, field.name), getattr(other, field.name)) for field in dataclasses.fields(one))
    if isinstance(one, float):
        return repr(one) == repr(other)
    equal = one == other
    return getattr(equal, "shape", ()) == () and bool(equal)


def hashable(values: tuple[Any, ...]) -> Any:
    """Returns the values in a form that JAX can hash and compare, as it must the static fields of a pytree."""
    try:
        hash(values)
    except TypeError:
        return _ByContents(values)
    return _ByContents(values) if _has_numpy_scalar(values) else values


def _has_numpy_scalar(value: Any) -> bool:
    """Finds NumPy scalars, which can be hashed but give an array when they are compared with a tuple."""
    if isinstance(value, tuple):
        return any(map(_has_numpy_scalar, value))
    return hasattr(value, "dtype")


@dataclasses.dataclass(frozen=True, eq=False)
class _ByContents:
    values: tuple[Any, ...]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByContents) and same(self.values, other.values)

    def __hash__(self) -> int:
        return len(self.values)


def _bytes(array: Any) -> bytes:
    import jax
    import numpy as np

    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
