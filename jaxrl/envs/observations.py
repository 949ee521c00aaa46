"""What the trainer knows of an observation space. Worker processes import this, so it needs no JAX."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import ConfigError

BLOWN_UP = 1e10
"""An observation or reward this large counts as not finite, as in C MuJoCo: squares of such values soon overflow."""
_SMALLEST_IMAGE = 5


@dataclasses.dataclass(frozen=True)
class Part:
    """One array of an observation."""

    path: tuple[str, ...]
    """The keys that lead to it; none where the observation is no dictionary."""
    kind: str
    """`vector`, `image` or `discrete`."""
    shape: tuple[int, ...]
    dtype: str
    """How the trainer holds it: float32, int32 for a discrete value, and uint8 for an image of bytes."""
    low: int = 0
    high: int = 1
    """The first and last discrete value, or the pixel that is scaled to 1."""

    @property
    def name(self) -> str:
        return ".".join(("obs", *self.path))

    def of(self, tree: Any) -> Any:
        return functools.reduce(operator.getitem, self.path, tree)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The arrays of an observation. Unlike a space it is hashable, and can be stored as JSON."""

    parts: tuple[Part, ...]

    @classmethod
    def from_space(cls, space: spaces.Space) -> Self:
        return cls(tuple(_parts(space, ())))

    def map(self, function: Callable[..., Any], *trees: Any) -> Any:
        """Calls `function(part, *items)` on each part of the trees, and nests the results as the observation is."""
        root: dict[str, Any] = {}
        for part in self.parts:
            *parents, key = ("obs", *part.path)
            home = functools.reduce(lambda node, name: node.setdefault(name, {}), parents, root)
            home[key] = function(part, *map(part.of, trees))
        return root["obs"]

    def __str__(self) -> str:
        return ", ".join(
            f"{part.name} from {part.low} to {part.high}" if part.kind == "discrete" else f"{part.name} {part.shape}"
            for part in self.parts
        )


def _parts(space: spaces.Space, path: tuple[str, ...]) -> Iterator[Part]:
    if isinstance(space, spaces.Dict) and len(space) and all(isinstance(key, str) for key in space):
        for key in sorted(space):
            yield from _parts(space[key], (*path, key))
    elif isinstance(space, spaces.Discrete):
        yield Part(path, "discrete", (), "int32", int(space.start), int(space.start) + int(space.n) - 1)
    elif isinstance(space, spaces.Box):
        shape, of_bytes = space.shape, space.dtype == np.uint8
        if not ((len(shape) == 3 or (len(shape) == 2 and of_bytes)) and min(_sides(shape)) >= _SMALLEST_IMAGE):
            yield Part(path, "vector", shape, "float32")
        elif of_bytes:
            yield Part(path, "image", shape, "uint8", 0, max(int(space.high.max()), 1))
        else:
            yield Part(path, "image", shape, "float32")
    else:
        raise ConfigError(
            f"observations must be Box, Discrete or a Dict of those with text keys, and this env has {space}:"
            " wrap it, for example in gymnasium.wrappers.FlattenObservation"
        )


def channels_first(shape: tuple[int, ...]) -> bool:
    """An image's channels are its shorter outer axis."""
    return len(shape) == 3 and shape[0] < min(shape[1:])


def _sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1:] if channels_first(shape) else shape[:2]
