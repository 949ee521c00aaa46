"""The contract of a network with a memory.

A network is recurrent if it has a `memory_size`. It then maps observations and a memory to its usual outputs and the
next memory. The memory is nested as `memory_size` is, in which a number n stands for a float32 array [batch, n], and a
`jax.ShapeDtypeStruct` for an array of that shape and type after the batch axis. It is zeros at each episode's start.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.config.errors import ConfigError


def memory_size(network: Any) -> Any:
    return getattr(network, "memory_size", 0)


def is_recurrent(network: Any) -> bool:
    return any(not isinstance(size, int) or size for size in jax.tree.leaves(memory_size(network)))


def first_memory(network: Any, count: int) -> Any:
    """Returns the memory that `count` episodes start with, or None unless the network is recurrent."""

    def zeros(size: Any) -> jax.Array:
        if isinstance(size, jax.ShapeDtypeStruct):
            return jnp.zeros((count, *size.shape), size.dtype)
        if not (isinstance(size, int | np.integer) and size >= 0):
            raise ConfigError(
                f"the network's memory_size has {size!r}: give a width or a jax.ShapeDtypeStruct for each of its arrays"
            )
        return jnp.zeros((count, size), jnp.float32)

    return jax.tree.map(zeros, memory_size(network)) if is_recurrent(network) else None


def replaced(where: jax.Array, new: Any, memory: Any) -> Any:
    """Returns the memory with the rows of `new` where these flags [batch] are true."""
    return jax.tree.map(lambda a, b: jnp.where(jnp.expand_dims(where, range(1, b.ndim)), a, b), new, memory)


def forgotten(ended: jax.Array, memory: Any) -> Any:
    """Returns the memory with zeros for the episodes that ended.

    >>> parts.forgotten(jnp.array([True, False]), {"cell": jnp.ones((2, 1))})["cell"].tolist()
    [[0.0], [1.0]]
    """
    return replaced(ended, jax.tree.map(lambda leaf: jnp.zeros((), leaf.dtype), memory), memory)
