"""What the trainer knows of an observation space. Worker processes import this, so it needs no JAX."""

import dataclasses
import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import ConfigError

Path = tuple[str | int, ...]

_SMALLEST_IMAGE = 5


@dataclasses.dataclass(frozen=True)
class Part:
    """One array of an observation."""

    path: Path
    """The dictionary keys and tuple positions that lead to it. It is empty if the observation is one array."""
    kind: str
    """`vector`, `image` or `discrete`."""
    shape: tuple[int, ...]
    dtype: str
    """How the trainer holds it: float32, int32 for a discrete value, and uint8 for an image of bytes."""
    low: Any = 0
    high: Any = 1
    """The first and last discrete value, or the pixel that is scaled to 1. A `MultiDiscrete` has flat tuples here."""

    @property
    def name(self) -> str:
        return _name(self.path)

    @property
    def side(self) -> int:
        """The shorter side of an image in pixels, and 0 for any other array."""
        return min(_sides(self.shape)) if self.kind == "image" else 0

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
        root: dict[str | int, Any] = {}
        for part in self.parts:
            *parents, key = ("obs", *part.path)
            home = functools.reduce(lambda node, name: node.setdefault(name, {}), parents, root)
            home[key] = function(part, *map(part.of, trees))
        for path in self._tuples:
            *parents, key = ("obs", *path)
            home = functools.reduce(operator.getitem, parents, root)
            home[key] = tuple(home[key].values())
        return root["obs"]

    def undeclared(self, obs: Any) -> list[str]:
        """Returns the names of the entries of `obs` that its space lacks. `obs` must have all the space's parts."""
        declared = {part.path[:depth] for part in self.parts for depth in range(len(part.path) + 1)}
        found = []
        for path in declared - {part.path for part in self.parts}:
            node = functools.reduce(operator.getitem, path, obs)
            keys = node if isinstance(node, Mapping) else range(len(node))
            found += [_name((*path, key)) for key in keys if (*path, key) not in declared]
        return sorted(found)

    def refuse_undeclared(self, obs: Any) -> None:
        if names := self.undeclared(obs):
            raise ConfigError(_unseen(names))

    def warn_of_undeclared(self, obs: Any) -> None:
        """Stands in for `refuse_undeclared` where a policy has been trained without those entries already."""
        if names := self.undeclared(obs):
            warnings.warn(_unseen(names), stacklevel=1)

    def check_tuples(self, obs: Any) -> None:
        """Raises ValueError unless `obs` has tuples where the space does. A list of observations could pass for one."""
        for path in reversed(self._tuples):
            node = functools.reduce(operator.getitem, path, obs)
            length = 1 + max(int(part.path[len(path)]) for part in self.parts if part.path[: len(path)] == path)
            is_flat = isinstance(node, list | np.ndarray) and all(np.isscalar(item) for item in node)
            if not ((isinstance(node, tuple) or is_flat) and len(node) == length):
                raise ValueError(
                    f"this policy takes {_name(path)} as a tuple of {length} items, and a batch as a tuple of"
                    f" {length} arrays"
                )

    @functools.cached_property
    def _tuples(self) -> list[Path]:
        """The paths that lead to tuples, the deepest first."""
        paths = {
            part.path[:depth] for part in self.parts for depth, key in enumerate(part.path) if isinstance(key, int)
        }
        return sorted(paths, key=len, reverse=True)

    def __str__(self) -> str:
        return ", ".join(
            f"{part.name} from {part.low} to {part.high}" if part.kind == "discrete" else f"{part.name} {part.shape}"
            for part in self.parts
        )


def _unseen(names: list[str]) -> str:
    return (
        f"the env gives {', '.join(names)}, which the policy will not see: add that to its observation_space, or leave"
        " it out of the observation"
    )


def _name(path: Path) -> str:
    return ".".join(map(str, ("obs", *path)))


def _parts(space: spaces.Space, path: Path) -> Iterator[Part]:
    if isinstance(space, spaces.Dict) and len(space) and all(isinstance(key, str) for key in space):
        for key in sorted(space):
            yield from _parts(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple) and len(space):
        for index, item in enumerate(space):
            yield from _parts(item, (*path, index))
    elif isinstance(space, spaces.MultiBinary):
        yield Part(path, "vector", space.shape, "float32")
    elif isinstance(space, spaces.MultiDiscrete) and space.nvec.size:
        low = np.ravel(space.start).astype(int)
        high = low + np.ravel(space.nvec).astype(int) - 1
        yield Part(path, "discrete", space.shape, "int32", tuple(low.tolist()), tuple(high.tolist()))
    elif isinstance(space, spaces.Discrete):
        yield Part(path, "discrete", (), "int32", int(space.start), int(space.start) + int(space.n) - 1)
    elif isinstance(space, spaces.Box):
        shape, of_bytes = space.shape, space.dtype == np.uint8
        if not is_image(shape, of_bytes):
            yield Part(path, "vector", shape, "float32")
        elif of_bytes:
            yield Part(path, "image", shape, "uint8", 0, max(int(space.high.max()), 1))
        else:
            yield Part(path, "image", shape, "float32")
    else:
        raise ConfigError(
            "observations must be Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, a Tuple of those, or a Dict"
            f" of those with text keys, and this env has {space}: wrap it, for example in"
            " gymnasium.wrappers.TransformObservation"
        )


def is_image(shape: tuple[int, ...], of_bytes: bool) -> bool:
    """Returns whether a `Box` of this shape is taken for an image."""
    return (len(shape) == 3 or (len(shape) == 2 and of_bytes)) and min(_sides(shape)) >= _SMALLEST_IMAGE


def channels_first(shape: tuple[int, ...]) -> bool:
    """Returns whether an image has its channels first. They are taken to be the shorter of its two outer axes."""
    return len(shape) == 3 and shape[0] < min(shape[1:])


def _sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1:] if channels_first(shape) else shape[:2]
