"""Says how the last few observations become one. It works on NumPy's arrays and JAX's, and imports no JAX."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import ConfigError
from jaxrl.envs.observations import Layout, Part, Path, channels_first, is_image

_NEVER_STACKED = "action_mask"
"""An entry of this name says which actions are allowed now, so only its latest value has a meaning."""


class _Arrangement(NamedTuple):
    """Turns frames [count, ...] into their stack, by putting their axes in this `order` and reshaping to `shape`."""

    order: tuple[int, ...]
    shape: tuple[int, ...]

    def join(self, frames: Sequence[Any], xp: Any) -> Any:
        return xp.stack(frames).transpose(self.order).reshape(self.shape)

    def split(self, stack: Any, shape: tuple[int, ...]) -> Any:
        """Undoes `join`, for frames whose `shape` is [count, ...]."""
        return stack.reshape([shape[axis] for axis in self.order]).transpose(np.argsort(self.order).tolist())


@dataclasses.dataclass(frozen=True)
class Stacking:
    """Joins `count` observations, the oldest first. Each array stays what it was: a vector, an image or a choice."""

    layout: Layout
    """The layout of one frame."""
    count: int
    arrangements: dict[Path, _Arrangement]
    """It has no entry for an array of which only the latest is kept."""

    @classmethod
    def create(cls, space: spaces.Space, count: int) -> Self:
        """Makes the stacking for an env's own space. With a count of 1 it changes nothing."""
        layout = Layout.from_space(space)
        stacked = [part for part in layout.parts if count > 1 and _NEVER_STACKED not in part.path]
        if count > 1 and not stacked:
            raise ConfigError(f"env.frame_stack has nothing to stack, since {_NEVER_STACKED} never is: remove it")
        return cls(layout, count, {part.path: _arrangement(part, part.of(space), count) for part in stacked})

    def space(self, own: Any, path: Path = ()) -> spaces.Space:
        """Returns the space of the stacks, given the env's `own`."""
        if isinstance(own, spaces.Dict):
            return spaces.Dict([(key, self.space(item, (*path, key))) for key, item in own.items()])
        if isinstance(own, spaces.Tuple):
            return spaces.Tuple(self.space(item, (*path, index)) for index, item in enumerate(own))
        if not (arrangement := self.arrangements.get(path)):
            return own

        def for_each_frame(bound: Any) -> np.ndarray:
            return arrangement.join([bound] * self.count, np)

        if isinstance(own, spaces.Box):
            dtype: Any = own.dtype
            return spaces.Box(for_each_frame(own.low), for_each_frame(own.high), dtype=dtype)
        if isinstance(own, spaces.MultiBinary):
            return spaces.MultiBinary(arrangement.shape)
        sizes = own.n if isinstance(own, spaces.Discrete) else own.nvec
        return spaces.MultiDiscrete(for_each_frame(sizes), own.dtype, start=for_each_frame(own.start))

    def join(self, frames: Sequence[Any], xp: Any) -> Any:
        """Returns the stack of `count` observations. `xp` is NumPy or `jax.numpy`."""

        def joined(part: Part, *leaves: Any) -> Any:
            arrangement = self.arrangements.get(part.path)
            return arrangement.join(leaves, xp) if arrangement else leaves[-1]

        return self.layout.map(joined, *frames)

    def frame(self, stack: Any, index: int) -> Any:
        """Returns one of the observations in a stack. The latest has the index −1."""

        def taken(part: Part, leaf: Any) -> Any:
            arrangement = self.arrangements.get(part.path)
            return arrangement.split(leaf, (self.count, *part.shape))[index] if arrangement else leaf

        return self.layout.map(taken, stack)


def _arrangement(part: Part, space: spaces.Space, count: int) -> _Arrangement:
    if part.kind != "image":
        order, shape = tuple(range(1 + len(part.shape))), (count, *part.shape)
        passes_for_image = isinstance(space, spaces.Box) and is_image(shape, space.dtype == np.uint8)
        return _Arrangement(order, (math.prod(shape),) if passes_for_image else shape)
    if found := next(_as_image(part.shape, count), None):
        return found
    most = next((fewer for fewer in range(count - 1, 1, -1) if any(_as_image(part.shape, fewer))), 1)
    raise ConfigError(
        f"env.frame_stack={count} gives the image {part.name} {part.shape} more channels than rows, and its rows would"
        f" be taken for its channels: use env.frame_stack={most}, or give the image with its longer side first"
    )


def _as_image(shape: tuple[int, ...], count: int) -> Iterator[_Arrangement]:
    """Yields each stack whose channels would be recognised as such. One that keeps the image's own order is first."""
    if len(shape) == 2:
        first, last = _Arrangement((0, 1, 2), (count, *shape)), _Arrangement((1, 2, 0), (*shape, count))
    elif channels_first(shape):
        channels, sides = count * shape[0], shape[1:]
        first, last = _Arrangement((0, 1, 2, 3), (channels, *sides)), _Arrangement((2, 3, 0, 1), (*sides, channels))
    else:
        first, last = None, _Arrangement((1, 2, 0, 3), (*shape[:2], count * shape[2]))
    if first and channels_first(first.shape):
        yield first
    if not channels_first(last.shape):
        yield last
