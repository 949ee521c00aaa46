"""Turns an algorithm's actions into the env's."""

import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium import spaces

from jaxrl.config.errors import ConfigError

NO_BOUND = 1e18
"""A bound this far from 0, such as the largest float32 or `sys.maxsize`, is a way to write that there is none."""
_MOST_CHOICES = 64
"""An integer `Box` is a choice among its values if no entry has more. A wider one is continuous, and then rounded."""
_WIDE = 100
"""A range of actions that is wider than this draws a warning when ±1 is stretched over it."""


class ActionMap(struct.PyTreeNode):
    """Maps an algorithm's actions into the env's. `low` and `high` are its bounds, in the algorithm's type."""

    kind: str = struct.field(pytree_node=False)
    """`clip` for actions in the env's units, `scale` for ones in ±1, and `count` for discrete ones from 0."""
    low: jax.Array
    high: jax.Array
    integer_type: str | None = struct.field(pytree_node=False, default=None)
    """The NumPy type that an integer `Box` or a `MultiBinary` takes. Continuous actions are rounded for it."""

    @classmethod
    def create(cls, space: spaces.Space, scale: bool = False, continuous: bool = False) -> Self:
        """Makes the map for a space. It scales only if all bounds are finite. `continuous` rounds any integer `Box`."""
        low, high = bounds(space)
        if continuous and isinstance(space, spaces.Box):
            low, high = low.astype(np.float32), high.astype(np.float32)
        kind = "count" if low.dtype == np.int32 else "scale" if scale and np.isfinite([low, high]).all() else "clip"
        integer_type = str(space.dtype) if isinstance(space, spaces.MultiBinary) or _is_integer_box(space) else None
        return cls(kind, jnp.asarray(low), jnp.asarray(high), integer_type)

    @property
    def gives_integers(self) -> bool:
        return self.kind == "count" or self.integer_type is not None

    def __call__(self, action: jax.Array) -> jax.Array:
        if self.kind == "count":
            return self.low + action
        if self.kind == "scale":
            reach = (self.high - self.low) / 2
            if self.integer_type:  # The first and the last integer get as large a share of ±1 as the others.
                reach += 0.5
            action = (self.high + self.low) / 2 + action * reach
        action = jnp.clip(action, self.low, self.high)
        return jnp.floor(action + 0.5).astype(jnp.int32) if self.integer_type else action

    def inverse(self, action: jax.Array) -> jax.Array:
        """Returns the algorithm's action that stands for this one of the env's."""
        if self.kind == "scale":
            reach = (self.high - self.low) / 2 + (0.5 if self.integer_type else 0)
            return (action - (self.high + self.low) / 2) / jnp.where(reach > 0, reach, 1)
        return (action - self.low if self.kind == "count" else action).astype(self.low.dtype)

    def fits(self, space: spaces.Space) -> bool:
        """Returns whether these are the actions of `space`, allowing for a stored bound's rounding to float32."""
        own, wanted = np.array([self.low, self.high], np.float64), np.array(bounds(space), np.float64)
        if own.shape != wanted.shape or self.gives_integers != takes_integers(space):
            return False
        if self.gives_integers:
            return np.array_equal(own, wanted)
        return np.allclose(_opened(own, space.dtype), wanted, rtol=float(np.finfo(np.float32).eps), atol=0)


def bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """Returns the least and the greatest action: int32 where each entry is a choice, and else float32."""
    if isinstance(space, spaces.Box):
        low, high = _box_bounds(space)
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape, np.int32), np.ones(space.shape, np.int32)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        last = np.add(space.start, space.n if isinstance(space, spaces.Discrete) else space.nvec, dtype=np.int64) - 1
        low, high = np.asarray(space.start, np.int32), np.asarray(last, np.int32)
    else:
        raise ConfigError(
            f"actions must be Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, and this env has {space}:"
            " wrap it, for example in gymnasium.wrappers.TransformAction"
        )
    if not low.size:
        raise ConfigError(
            f"the env's action space {space} is empty, so a policy has nothing to choose: give it at least one action"
        )
    return low, high


def takes_integers(space: spaces.Space) -> bool:
    return not isinstance(space, spaces.Box) or _is_integer_box(space)


def type_of(space: spaces.Space) -> jax.ShapeDtypeStruct:
    """Returns the shape and type of one action, as a JAX env's `step` gets it."""
    return jax.ShapeDtypeStruct(bounds(space)[0].shape, "int32" if takes_integers(space) else "float32")


def choices(space: spaces.Space) -> tuple[int, ...]:
    """Returns how many values each entry of a discrete action has, or nothing for a continuous action."""
    low, high = bounds(space)
    return tuple(np.ravel(high - low + 1).tolist()) if low.dtype == np.int32 else ()


def for_gymnasium(space: spaces.Space, actions: Any) -> np.ndarray:
    """Returns actions in the space's own type, clipped again since float32 may hold no number within its bounds."""
    if isinstance(space, spaces.Box):
        actions = np.minimum(np.maximum(actions, space.low), space.high)
    return np.array(actions, space.dtype)


def require(name: str, space: spaces.Space, needed: str) -> None:
    """Refuses actions that are not of the `needed` kind, `Discrete` or `bounded Box`, and names what would work."""
    finite = np.isfinite(bounds(space)).all()
    kind = type(space).__name__
    if isinstance(space, spaces.Box):
        kind = "bounded Box" if finite else "unbounded Box"
    if kind == needed:
        return
    others = {"bounded Box": "algo=sac, algo=td3, ", "Discrete": "algo=dqn, algo=pqn, "}.get(kind, "")
    if isinstance(space, spaces.Box) and space.is_bounded() and not finite:
        kind += ", since a bound as large as its own stands for none"
    raise ConfigError(f"{name} needs {needed} actions, and this env's are {kind}: use {others}algo=ppo or algo=a2c")


def warn_if_wide(name: str, space: spaces.Space, other_fix: str) -> None:
    """Warns of bounds so wide that an algorithm which stretches ±1 over them begins with useless actions."""
    low, high = np.array(bounds(space), np.float64).reshape(2, -1)
    widest = np.argmax(high - low)
    if _WIDE < high[widest] - low[widest] < np.inf:
        warnings.warn(
            f"the env's action bounds are wide, from {low[widest]:g} to {high[widest]:g}, and {name} spreads its first"
            " actions over all of that. If useful actions lie in a small part, it may never find them: narrow the"
            f" action space to that part, or use {other_fix}",
            stacklevel=1,
        )


def _is_integer_box(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and not np.issubdtype(space.dtype, np.floating)


def _box_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Returns a Box's bounds in float32. They are rounded inwards, so that every action lies in the space."""
    exact = _opened(np.array([space.low, space.high], np.float64), space.dtype)
    if _is_integer_box(space):
        if (np.abs(exact[np.isfinite(exact)]) >= 2**31).any():
            raise ConfigError(f"integer actions must fit in 32 bits, and this env has {space}: use a Box of floats")
        if (exact[1] - exact[0] < _MOST_CHOICES).all():
            return np.asarray(exact[0], np.int32), np.asarray(exact[1], np.int32)
    low, high = exact.astype(np.float32)
    inner_low = np.where(low < exact[0], np.nextafter(low, np.float32(np.inf)), low)
    inner_high = np.where(high > exact[1], np.nextafter(high, np.float32(-np.inf)), high)
    return np.minimum(inner_low, inner_high), inner_high


def _opened(both: np.ndarray, dtype: Any) -> np.ndarray:
    """Returns the low and the high bounds, with infinity for each that stands for none."""
    largest = NO_BOUND
    if np.issubdtype(dtype, np.floating):
        largest = min(largest, float(np.finfo(dtype).max))
    elif np.dtype(dtype).itemsize >= 4:  # The whole range of a smaller type, such as 0 to 255, is meant.
        largest = min(largest, float(np.iinfo(dtype).max))
    return np.array([np.where(both[0] <= -largest, -np.inf, both[0]), np.where(both[1] >= largest, np.inf, both[1])])
