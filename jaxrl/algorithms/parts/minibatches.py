"""Cuts a rollout into the minibatches that an on-policy loss learns from."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxrl.algorithms.base import Transition
from jaxrl.algorithms.parts import sequences, shards
from jaxrl.algorithms.parts.keyed import Keyed
from jaxrl.algorithms.parts.shuffle import permutations
from jaxrl.algorithms.policy import Policy


def shuffled_minibatches(key: jax.Array, count: int, epochs: int, batch_size: int) -> jax.Array:
    """Returns indices [gradient steps, this device's share of batch_size] into the `count` samples on this device.

    Each epoch goes through the samples in a new order. Those that fill no whole minibatch sit out that epoch.

    >>> parts.shuffled_minibatches(key, count=10, epochs=3, batch_size=4).shape
    (6, 4)
    """
    size = shards.share(batch_size)
    return permutations(key, epochs, count)[:, : count - count % size].reshape(-1, size)


class OnPolicyMinibatch(Keyed):
    """Holds the samples of one gradient step. Every array is [batch, ...], and `target` is what the critic should say.

    The observations are normalised as they were when the actions were chosen, so a network takes them as they are.
    `key` is a random key for the loss.

    >>> samples = parts.RolloutSamples(policy, rollout, advantage=rollout.reward, target=rollout.reward)
    >>> network, batch = samples.take(samples.all_indices())
    >>> batch.obs.shape, batch.log_prob.shape
    ((16, 4), (16,))
    """

    obs: Any
    next_obs: Any
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array


class RolloutSamples:
    """Serves an `OnPolicy` rollout, with its advantages and value targets [time, envs], as minibatches.

    For a recurrent network, a minibatch is made of whole sequences of `sequence_steps` steps, and the network that
    comes with it replays their memories. One loss therefore serves both kinds of network.

    >>> samples = parts.RolloutSamples(policy, rollout, advantage=rollout.reward, target=rollout.reward)
    >>> network, batch = samples.take(samples.shuffled_indices(key, epochs=2, batch_size=4)[0])
    >>> network.apply(policy.params, batch.obs)[1].shape
    (4,)
    """

    def __init__(
        self, policy: Policy, rollout: Transition, advantage: jax.Array, target: jax.Array, sequence_steps: int = 1
    ) -> None:
        self._policy, self._rollout, self._sequence_steps = policy, rollout, sequence_steps
        self._sequences = rollout.reward.size // sequence_steps
        log_prob = rollout.extras.get("log_prob")
        steps = OnPolicyMinibatch(rollout.obs, rollout.next_obs, rollout.action, log_prob, advantage, target)
        self._all = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), steps)

    def transformed(self, change: Callable[[Transition, Policy], Transition]) -> Self:
        """Returns the samples of `change(rollout, policy)`, such as a mirror image, with the same advantages."""
        advantage, target = (one.reshape(self._rollout.reward.shape) for one in (self._all.advantage, self._all.target))
        return type(self)(self._policy, change(self._rollout, self._policy), advantage, target, self._sequence_steps)

    def shuffled_indices(self, key: jax.Array, epochs: int, batch_size: int) -> jax.Array:
        """Returns a row of indices for each minibatch of each epoch. `batch_size` counts the samples of all devices."""
        return self._indices(shuffled_minibatches(key, self._sequences, epochs, batch_size // self._sequence_steps))

    def all_indices(self) -> jax.Array:
        """Returns the indices of one minibatch that holds the whole rollout."""
        return self._indices(jnp.arange(self._sequences))

    def take(self, indices: jax.Array, key: jax.Array | None = None) -> tuple[Any, OnPolicyMinibatch]:
        """Returns the network for a loss to apply, and the minibatch at one row of indices, with a key if given."""
        policy, memory = self._policy, self._rollout.extras.get("memory")
        places = jnp.where(indices < 0, indices + len(self._all.target), indices)  # Once, and not for each array.
        batch = jax.tree.map(lambda leaf: leaf.at[places].get(mode="clip", wrap_negative_indices=False), self._all)
        batch = batch.replace(obs=policy.normalize(batch.obs), next_obs=policy.normalize(batch.next_obs))
        batch = batch if key is None else batch.with_key(key)
        if memory is None:
            return policy.network, batch
        steps = indices.reshape(self._sequence_steps, -1)
        memories, ended = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[steps], (memory, self._rollout.done))
        return sequences.Unrolled(policy.network, batch.obs, batch.next_obs, memories, ended), batch

    def explained_variance(self) -> jax.Array:
        """Returns 1 − Var(advantage) / Var(target), or 0 if the targets do not vary. A perfect critic scores 1."""
        error, whole = (shards.moments(one)[1] for one in (self._all.advantage, self._all.target))
        return jnp.where(whole > 1e-12, 1 - error / jnp.maximum(whole, 1e-12), 0)

    def _indices(self, chosen: jax.Array) -> jax.Array:
        if self._sequence_steps == 1:
            return chosen
        return sequences.samples_of(chosen, self._sequence_steps, self._rollout.reward.shape[1])
