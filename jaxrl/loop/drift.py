"""Finds an algorithm whose state drifts apart on the devices that share one member's envs."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.algorithms.parts import roles, shards
from jaxrl.config.errors import ConfigError
from jaxrl.loop.state import named

_TOLERANCE = 1e-6
"""Copies may differ by this share of their largest entry, because a GPU may add in another order each time."""


def measure(agent: Any) -> dict[str, jax.Array]:
    """Returns, by name, whether the copies differ for each array of which every device has its own copy."""
    copies = {
        name: jnp.ravel(leaf).astype(jnp.float32)
        for (name, leaf), axis in zip(named(agent).items(), roles.marks(agent, "env_axis"), strict=True)
        if axis is None and leaf.size and not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    }
    highest, negated_lowest = shards.device_max((copies, jax.tree.map(jnp.negative, copies)))
    return {
        name: (highest[name] + negated_lowest[name]).max() > _TOLERANCE * jnp.abs(highest[name]).max()
        for name in copies
    }


def check(algo: Any, differing: dict[str, Any]) -> None:
    """Raises ConfigError if `measure` found a difference."""
    names = sorted((name for name in differing if differing[name].any()), key=lambda name: "policy" not in name)
    if names:
        raise ConfigError(
            f"the devices have drifted apart, in state.{names[0]}: {type(algo).__name__} does not average its gradients"
            " or statistics over them. Pass those through jaxrl.parts.device_mean, or use num_devices=1"
        )
