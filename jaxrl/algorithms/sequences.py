"""Lets a loss that is written for single samples learn through time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


def samples_of(sequences: jax.Array, length: int, num_envs: int) -> jax.Array:
    """From numbers of sequences [..., n] to indices [..., length × n] into a flat rollout, with time outermost."""
    part, env = jnp.divmod(sequences[..., None, :], num_envs)
    indices = (part * length + jnp.arange(length)[:, None]) * num_envs + env
    return indices.reshape(*sequences.shape[:-1], -1)


class Unrolled(NamedTuple):
    """Stands in for a recurrent network on a batch of sequences, and takes and gives what a plain network does."""

    network: Any
    obs: Any
    next_obs: Any
    first_memory: jax.Array
    """[sequences, size], as the rollout had it."""
    ended: jax.Array
    """[time, sequences]."""

    def apply(self, params: Any, obs: Any) -> Any:
        """The memories are found step by step, and the outputs from them all at once."""

        def step(memory: jax.Array, inputs: tuple[Any, jax.Array]) -> tuple[jax.Array, jax.Array]:
            after = self.network.apply(params, inputs[0], memory)[1]
            return jnp.where(inputs[1][:, None], 0, after), after if ahead else memory

        ahead = obs is self.next_obs
        history = jax.tree.map(lambda leaf: leaf.reshape(self.ended.shape + leaf.shape[1:]), self.obs if ahead else obs)
        memories = jax.lax.scan(step, self.first_memory, (history, self.ended))[1]
        return self.network.apply(params, obs, jax.lax.collapse(memories, 0, 2))[0]
