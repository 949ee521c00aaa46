"""Lets a loss that is written for single samples learn through time."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.networks.memory import replaced

_STEPS = ("obs", "next_obs")


def with_memory_for(network: Any, which: str) -> Any:
    """Returns a loss's network for a changed copy of `batch.obs` or of `batch.next_obs`, as `which` names it.

    A recurrent network meets `obs` with the memory from before its step, which it replays from the copy. It meets
    `next_obs` with the memory that the step left, also where that ended the episode. Any other is returned as it is.

    >>> samples = parts.RolloutSamples(policy, rollout, advantage=rollout.reward, target=rollout.reward)
    >>> network, batch = samples.take(samples.all_indices())
    >>> parts.with_memory_for(network, "next_obs").apply(policy.params, batch.next_obs + 0.1)[1].shape
    (16,)
    """
    if which not in _STEPS:
        raise unknown("part of a minibatch", which, _STEPS)
    return network._replace(which=which) if isinstance(network, Unrolled) else network


def samples_of(sequences: jax.Array, length: int, num_envs: int) -> jax.Array:
    """Turns numbers of sequences [..., n] into indices [..., length × n] of a flat rollout, with time outermost."""
    part, env = jnp.divmod(sequences[..., None, :], num_envs)
    indices = (part * length + jnp.arange(length)[:, None]) * num_envs + env
    return indices.reshape(*sequences.shape[:-1], -1)


class Unrolled(NamedTuple):
    """Stands in for a recurrent network on a minibatch of sequences, and takes and returns what a plain network does.

    `memories` are those that the rollout had, and `ended` its flags, both [time, sequences, ...]. The replay takes up a
    memory only where a sequence or an episode starts.
    """

    network: Any
    obs: Any
    next_obs: Any
    memories: Any
    ended: jax.Array
    which: str | None = None
    """Whether `apply` is given `obs` or `next_obs`, if `with_memory_for` has said so."""

    def apply(self, params: Any, obs: Any, **options: Any) -> Any:
        """Finds the memories step by step, and then the outputs from all of them at once."""
        if jax.tree.map(jnp.shape, obs) != jax.tree.map(jnp.shape, self.obs):
            raise ConfigError(
                "a recurrent network replays whole sequences: apply it to all of batch.obs or of batch.next_obs, one"
                " at a time, and slice or join the outputs"
            )
        ahead = (self.which or self._name_of(obs)) == "next_obs"

        def step(memory: Any, inputs: tuple[Any, jax.Array, Any]) -> tuple[Any, Any]:
            seen, ended, next_start = inputs
            after = self.network.apply(params, seen, memory, **options)[1]
            return replaced(ended, next_start, after), after if ahead else memory

        history = jax.tree.map(lambda leaf: leaf.reshape(self.ended.shape + leaf.shape[1:]), self.obs if ahead else obs)
        first = jax.tree.map(lambda leaf: leaf[0], self.memories)
        following = jax.tree.map(lambda leaf: jnp.roll(leaf, -1, axis=0), self.memories)
        memories = jax.lax.scan(step, first, (history, self.ended, following))[1]
        flat = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), memories)
        return self.network.apply(params, obs, flat, **options)[0]

    def _name_of(self, obs: Any) -> str:
        """Accepts `batch.obs` and `batch.next_obs` themselves. A copy could be of either, so it is refused."""
        for name in _STEPS:
            if all(map(operator.is_, jax.tree.leaves(obs), jax.tree.leaves(getattr(self, name)))):
                return name
        raise ConfigError(
            "the loss applies a recurrent network to a copy of its observations, and must say which memory goes with"
            ' it: use parts.with_memory_for(network, "obs") or parts.with_memory_for(network, "next_obs") as the'
            " network"
        )
