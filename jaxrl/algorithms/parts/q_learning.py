"""The base of DQN and PQN: a network of Q-values, ε-greedy exploration and a clipped gradient."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.algorithms.base import Spec
from jaxrl.algorithms.parts.gradient_algorithm import GradientAlgorithm
from jaxrl.algorithms.parts.masks import random_actions
from jaxrl.algorithms.parts.replay import ReplayMinibatch
from jaxrl.algorithms.policy import Policy
from jaxrl.config.fields import setting
from jaxrl.networks.off_policy import QNetwork


class QLearning(GradientAlgorithm):
    """A base for discrete actions that explores ε-greedily. It can stand before `OffPolicy` among a class's bases.

    >>> algo = jaxrl.DQN(epsilon_start=1.0, epsilon_end=0.5, exploration_fraction=0.5)
    >>> isinstance(algo, parts.QLearning), algo.epsilon_at_progress(0.25).item()
    (True, 0.75)
    """

    epsilon_start: float = setting(1.0, "the first share of random actions", minimum=0, maximum=1)
    epsilon_end: float = setting(0.05, "the last share of random actions", minimum=0, maximum=1)
    exploration_fraction: float = setting(0.1, "the part of the run over which that share falls", above=0, maximum=1)
    max_grad_norm: float = setting(10.0, "limit on the norm of the whole gradient", above=0)

    def epsilon_at_progress(self, progress: jax.Array) -> jax.Array:
        fallen = jnp.minimum(progress / self.exploration_fraction, 1)
        return self.epsilon_start + fallen * (self.epsilon_end - self.epsilon_start)

    def epsilon_greedy_actions(self, policy: Policy, obs: Any, epsilon: jax.Array, key: jax.Array) -> jax.Array:
        """Returns for each raw observation the best action, or with probability `epsilon` any that is allowed."""
        return self.with_random_actions(policy, obs, policy.forward(obs)[0].mode(), epsilon, key)

    def with_random_actions(
        self, policy: Policy, obs: Any, greedy: jax.Array, epsilon: jax.Array, key: jax.Array
    ) -> jax.Array:
        """Does the same where the `greedy` actions are at hand, as they are from a recurrent network's step."""
        coin_key, action_key = jax.random.split(key)
        at_random = jax.random.uniform(coin_key, greedy.shape) < epsilon
        return jnp.where(at_random, random_actions(action_key, policy, len(greedy), policy.action_mask(obs)), greedy)

    def values_of_taken_actions(self, params: Any, network: Any, batch: ReplayMinibatch) -> jax.Array:
        values = network.apply(params, batch.obs)[1]
        return jnp.sum(values * jax.nn.one_hot(batch.action, values.shape[1], dtype=values.dtype), axis=1)

    def builtin_network(self, spec: Spec) -> nn.Module:
        return QNetwork(self.hidden, spec.action_choices[0], self.actor_obs, self.layer_norm)

    def optimizer_at_rate(self, lr: Any) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), super().optimizer_at_rate(lr))

    def check(self, spec: Spec) -> None:
        spec.require_discrete_actions(type(self).__name__)
        super().check(spec)

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        if self.epsilon_start == self.epsilon_end:
            idle["exploration_fraction"] = "while algo.epsilon_start equals algo.epsilon_end: change one, or remove it"
        return idle

    @property
    def depends_on_run_length(self) -> bool:
        return True  # ε falls over a fraction of the run.
