"""Says for each primitive whether it treats the rows of a batch independently, and where its operands have them.

A rule takes the operands' shapes, the parameters, and the axis and the number of the rows in the result. It returns
each operand's axis, or None for one that all rows share, with the parameters that differ for a single row. Where the
rows mix, it returns nothing.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from jaxrl.compiler.arrays import other_axes
from jaxrl.compiler.primitives import elementwise, reductions

Shapes = Sequence[tuple[int, ...]]
Axes = Sequence[int | None]
Found = tuple[Axes, dict[str, Any]] | None


def with_one_row(sizes: Sequence[int], axis: int) -> tuple[int, ...]:
    return (*sizes[:axis], 1, *sizes[axis + 1 :])


def _elementwise(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    return [axis if shape[axis : axis + 1] == (rows,) else None for shape in shapes], {}


def _of_each_key(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    return ([axis], {}) if axis < len(shapes[0]) else None


def _unless_along(parameter: str) -> Callable[..., Found]:
    """Makes the rule of a primitive that keeps all axes, and works along those that its parameter names."""

    def rule(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
        along = params[parameter]
        return None if axis in (along if isinstance(along, tuple) else (along,)) else ([axis] * len(shapes), {})

    return rule


def _dropping(parameter: str) -> Callable[..., Found]:
    """Makes the rule of a primitive that takes away the axes that its parameter names."""

    def rule(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
        gone = params[parameter]
        return [other_axes(len(shapes[0]), gone if isinstance(gone, tuple) else (gone,))[axis]], {}

    return rule


def _broadcast(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    own = [i for i, to in enumerate(params["broadcast_dimensions"]) if to == axis and shapes[0][i] == rows]
    return [own[0] if own else None], {"shape": with_one_row(params["shape"], axis)}


def _reshape(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    (shape,), before = shapes, math.prod(params["new_sizes"][:axis])
    own = [i for i, size in enumerate(shape) if size == rows and math.prod(shape[:i]) == before]
    if not own or params["dimensions"] is not None:
        return None
    return own[:1], {"new_sizes": with_one_row(params["new_sizes"], axis)}


def _slice(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    if shapes[0][axis] != rows:
        return None
    return [axis], {"limit_indices": with_one_row(params["limit_indices"], axis)}


def _dynamic_slice(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    if shapes[0][axis] != rows:
        return None
    return [axis, *[None] * len(shapes[1:])], {"slice_sizes": with_one_row(params["slice_sizes"], axis)}


def _dynamic_update_slice(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    return ([axis, axis, *[None] * len(shapes[2:])], {}) if shapes[1][axis] == rows else None


def _pad(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    return None if any(params["padding_config"][axis]) else ([axis, None], {})


def _stack(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    return None if axis == params["axis"] else ([axis - (axis > params["axis"])] * len(shapes), {})


def _iota(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    return None if axis == params["dimension"] else ([], {"shape": with_one_row(params["shape"], axis)})


def _dot(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    summed, paired = params["dimension_numbers"]
    left, right = (other_axes(len(shapes[side]), summed[side], paired[side]) for side in (0, 1))
    origins = [*zip(*paired, strict=True), *((own, None) for own in left), *((None, own) for own in right)]
    return origins[axis], {}


def _gather(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    numbers, rank = params["dimension_numbers"], len(shapes[0])
    if axis in numbers.offset_dims:
        own = other_axes(rank, numbers.collapsed_slice_dims, numbers.operand_batching_dims)
        own_axis = own[numbers.offset_dims.index(axis)]
        if shapes[0][own_axis] != rows or own_axis in numbers.start_index_map:
            return None
        return [own_axis, None], {"slice_sizes": with_one_row(params["slice_sizes"], own_axis)}
    in_indices = axis - sum(offset < axis for offset in numbers.offset_dims)
    partners = dict(zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True))
    return [partners.get(in_indices), in_indices], {}


def _scatter(shapes: Shapes, params: Any, axis: int, rows: int) -> Found:
    numbers = params["dimension_numbers"]
    partners = dict(zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True))
    if axis in partners:
        return [axis, partners[axis], other_axes(len(shapes[2]), numbers.update_window_dims)[partners[axis]]], {}
    window = other_axes(len(shapes[0]), numbers.inserted_window_dims, numbers.operand_batching_dims)
    if axis not in window or axis in numbers.scatter_dims_to_operand_dims:
        return None
    in_updates = numbers.update_window_dims[window.index(axis)]
    return ([axis, None, in_updates], {}) if shapes[2][in_updates] == rows else None


LAYOUT: dict[str, Callable[..., Found]] = {
    **dict.fromkeys(["copy", "stop_gradient", "random_clone", "random_wrap"], _elementwise),
    "random_unwrap": _of_each_key,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _dropping("dimensions"),
    "unstack": _dropping("axis"),
    "transpose": lambda shapes, params, axis, rows: ([params["permutation"][axis]], {}),
    "slice": _slice,
    "concatenate": _unless_along("dimension"),
    "split": _unless_along("axis"),
    "rev": _unless_along("dimensions"),
    "stack": _stack,
    "pad": _pad,
    "iota": _iota,
}
"""The primitives that only rearrange elements, which in a kernel is no work."""

RULES: dict[str, Callable[..., Found]] = {
    **LAYOUT,
    **dict.fromkeys([*elementwise.RULES, "erf_inv", "fmuladd", "polynomial"], _elementwise),
    **dict.fromkeys(["threefry2x32", "random_fold_in"], _elementwise),
    **dict.fromkeys(["random_split", "random_bits"], _of_each_key),
    **{name: _unless_along("axis") if name.startswith("cum") else _dropping("axes") for name in reductions.RULES},
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    **{f"scatter{kind}": _scatter for kind in ("", "-add", "-sub", "-mul", "-max", "-min")},
}
