"""Deep Q-learning (Mnih et al. 2015), with Stable-Baselines3's losses and defaults."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.algorithms.base import Metrics, Spec, Transition, descend
from jaxrl.algorithms.parts import shards
from jaxrl.algorithms.parts.off_policy import OffPolicy, OffPolicyState, random_actions
from jaxrl.algorithms.parts.replay import Sample
from jaxrl.algorithms.policy import Policy
from jaxrl.config.fields import setting
from jaxrl.envs import actions
from jaxrl.networks.off_policy import QNetwork


class Learner(struct.PyTreeNode):
    target: Any
    optimizer: optax.OptState
    epsilon: jax.Array
    target_age: jax.Array
    """Steps of each env since the target was due to move."""


class DQN(OffPolicy):
    """DQN for discrete actions. In a `Trainer`, settings that are left out come from the preset."""

    lr: float = 1e-4
    hidden: tuple[int, ...] = (64, 64)
    rollout_steps: int = 4
    batch_size: int = 32
    tau: float = 1.0
    target_interval: int = setting(10_000, "env steps between moves of the target network", minimum=1)
    double_q: bool = setting(False, "let the learning network choose the target's action (van Hasselt et al. 2016)")
    epsilon_start: float = setting(1.0, "the first share of random actions", minimum=0, maximum=1)
    epsilon_end: float = setting(0.05, "the last share of random actions", minimum=0, maximum=1)
    exploration_fraction: float = setting(0.1, "the part of the run over which that share falls", above=0, maximum=1)
    max_grad_norm: float = setting(10.0, "limit on the norm of the whole gradient", above=0)

    def check(self, spec: Spec) -> None:
        actions.require("DQN", spec.action_space, "Discrete")

    def loss(self, params: Any, network: nn.Module, batch: Sample, target: jax.Array) -> tuple[jax.Array, Metrics]:
        """The Huber loss of the chosen actions' values."""
        value = _pick(_values(network, params, batch.obs), batch.action)
        loss = optax.huber_loss(value, target).mean()
        return loss, {"critic_loss": loss, "q_value": value.mean()}

    def update(
        self, state: OffPolicyState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[OffPolicyState, Metrics]:
        """Moves the target as often as it fell due during the rollout, and lowers ε for the next."""
        before, period = state.learner, max(self.target_interval // (rollout.reward.shape[1] * shards.count()), 1)
        moves, age = jnp.divmod(before.target_age + self.rollout_steps, period)
        target = optax.incremental_update(state.policy.params, before.target, 1 - (1 - self.tau) ** moves)
        fallen = jnp.minimum(progress / self.exploration_fraction, 1)
        epsilon = self.epsilon_start + fallen * (self.epsilon_end - self.epsilon_start)
        learner = before.replace(target=target, epsilon=epsilon, target_age=age)
        state, metrics = super().update(state.replace(learner=learner), rollout, key, progress)
        return state, {**metrics, "epsilon": before.epsilon}

    def _network(self, spec: Spec) -> nn.Module:
        return QNetwork(self.hidden, actions.choices(spec.action_space)[0], self.actor_obs)

    def _learner(self, key: jax.Array, policy: Policy) -> Learner:
        optimizer = self._optimizer(self.lr).init(policy.params)
        return Learner(policy.params, optimizer, jnp.asarray(self.epsilon_start), jnp.int32(0))

    def _with_policy(self, state: OffPolicyState, policy: Policy) -> OffPolicyState:
        return state.replace(policy=policy, learner=state.learner.replace(target=policy.params))

    def _explore(self, state: OffPolicyState, obs: Any, key: jax.Array) -> jax.Array:
        (coin_key, action_key), greedy = jax.random.split(key), state.policy.forward(obs)[0].mode()
        at_random = jax.random.uniform(coin_key, greedy.shape) < state.learner.epsilon
        return jnp.where(at_random, random_actions(action_key, state.policy, len(greedy)), greedy)

    def _learn(
        self, policy: Policy, learner: Learner, batch: Sample, key: jax.Array, lr: jax.Array
    ) -> tuple[Any, Learner, Metrics]:
        next_values = _values(policy.network, learner.target, batch.next_obs)
        judged = _values(policy.network, policy.params, batch.next_obs) if self.double_q else next_values
        target = batch.reward + batch.discount * _pick(next_values, judged.argmax(axis=1))
        params, optimizer, metrics = descend(
            self.loss, self._optimizer(lr), policy.params, learner.optimizer, policy.network, batch, target
        )
        return params, learner.replace(optimizer=optimizer), metrics

    def _optimizer(self, lr: Any) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), super()._optimizer(lr))


def _values(network: Any, params: Any, obs: Any) -> jax.Array:
    return network.apply(params, obs)[1]


def _pick(values: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.sum(values * jax.nn.one_hot(action, values.shape[1], dtype=values.dtype), axis=1)
