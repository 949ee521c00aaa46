"""Turns an algorithm's actions into the env's."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium import spaces

from jaxrl.config.errors import ConfigError


class ActionMap(struct.PyTreeNode):
    """`low` and `high` are the env's least and greatest action."""

    kind: str = struct.field(pytree_node=False)
    """`clip` for actions in the env's units, `scale` for ones in ±1, and `count` for discrete ones from 0."""
    low: jax.Array
    high: jax.Array

    @classmethod
    def create(cls, space: spaces.Space, scale: bool = False) -> Self:
        """`scale` applies only where every bound is finite."""
        low, high = bounds(space)
        kind = "count" if low.dtype == np.int32 else "scale" if scale and np.isfinite([low, high]).all() else "clip"
        return cls(kind, jnp.asarray(low), jnp.asarray(high))

    def __call__(self, action: jax.Array) -> jax.Array:
        if self.kind == "count":
            return self.low + action
        if self.kind == "scale":
            action = (self.high + self.low) / 2 + action * ((self.high - self.low) / 2)
        return jnp.clip(action, self.low, self.high)


def bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest action, in the type that the env is given."""
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return space.low.astype(np.float32), space.high.astype(np.float32)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        last = np.add(space.start, space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
        return np.asarray(space.start, np.int32), np.asarray(last, np.int32)
    raise ConfigError(f"actions must be a Box of floats, Discrete or MultiDiscrete, and this env has {space}: wrap it")


def choices(space: spaces.Space) -> tuple[int, ...]:
    """How many values each entry of a discrete action has; nothing for a continuous one."""
    low, high = bounds(space)
    return tuple(np.ravel(high - low + 1).tolist()) if low.dtype == np.int32 else ()


def require(name: str, space: spaces.Space, needed: str) -> None:
    """Refuses actions that are not of the `needed` kind, `Discrete` or `bounded Box`, and names what would work."""
    bounds(space)
    kind = type(space).__name__
    if isinstance(space, spaces.Box):
        kind = "bounded Box" if space.is_bounded() else "unbounded Box"
    if kind != needed:
        others = {"bounded Box": "algo=sac, algo=td3, ", "Discrete": "algo=dqn, "}.get(kind, "")
        raise ConfigError(f"{name} needs {needed} actions, and this env's are {kind}: use {others}algo=ppo or algo=a2c")
