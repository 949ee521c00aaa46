"""Deep Q-learning (Mnih et al. 2015), with Stable-Baselines3's losses and defaults."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl import Policy, parts
from jaxrl.parts import Metrics, OffPolicyState, ReplayMinibatch, Transition, setting


class Learner(struct.PyTreeNode):
    """Holds DQN's state beside its policy. `target_age` counts each env's steps since the target was due to move."""

    target: Any
    optimizer: optax.OptState
    epsilon: jax.Array
    target_age: jax.Array


class DQN(parts.QLearning, parts.OffPolicy):
    """DQN for discrete actions. In a `Trainer`, settings that are left out come from the preset."""

    lr: float = 1e-4
    hidden: tuple[int, ...] = (64, 64)
    rollout_steps: int = 4
    batch_size: int = 32
    tau: float = 1.0
    target_interval: int = setting(10_000, "env steps between moves of the target network", minimum=1)
    double_q: bool = setting(False, "let the learning network choose the target's action (van Hasselt et al. 2016)")

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        if self.gamma == 0:
            names = ["target_interval", *(["double_q"] if self.double_q else [])]
            idle |= dict.fromkeys(names, "while algo.gamma is 0, since no target network is read: remove it")
        return idle

    def loss(
        self, params: Any, network: nn.Module, batch: ReplayMinibatch, target: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns the Huber loss of the chosen actions' values."""
        value = self.values_of_taken_actions(params, network, batch)
        loss = optax.huber_loss(value, target).mean()
        return loss, {"critic_loss": loss, "q_value": value.mean()}

    def update(
        self, state: OffPolicyState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[OffPolicyState, Metrics]:
        """Moves the target as often as it fell due during the rollout, and lowers ε for the next."""
        before, num_envs = state.learner, rollout.reward.shape[1] * parts.device_count()
        period = max(self.target_interval // num_envs, 1)
        moves, age = jnp.divmod(before.target_age + self.rollout_steps, period)
        target = parts.move_target(state.policy.params, before.target, 1 - (1 - self.tau) ** moves)
        learner = before.replace(target=target, epsilon=self.epsilon_at_progress(progress), target_age=age)
        state, metrics = super().update(state.replace(learner=learner), rollout, key, progress)
        return state, {**metrics, "epsilon": before.epsilon}

    def initial_learner(self, key: jax.Array, policy: Policy) -> Learner:
        optimizer = self.optimizer_at_rate(self.lr).init(policy.params)
        return Learner(policy.params, optimizer, jnp.asarray(self.epsilon_start), jnp.int32(0))

    def state_with_policy(self, state: OffPolicyState, policy: Policy) -> OffPolicyState:
        return state.replace(policy=policy, learner=state.learner.replace(target=policy.params))

    def exploring_actions(self, state: OffPolicyState, obs: Any, key: jax.Array) -> jax.Array:
        return self.epsilon_greedy_actions(state.policy, obs, state.learner.epsilon, key)

    def learn_from_minibatch(
        self, policy: Policy, learner: Learner, batch: ReplayMinibatch, key: jax.Array, lr: jax.Array
    ) -> tuple[Any, Learner, Metrics]:
        next_values = policy.network.apply(learner.target, batch.next_obs)[1]
        judged = policy.network.apply(policy.params, batch.next_obs)[1] if self.double_q else next_values
        target = batch.reward + batch.discount * parts.greedy_value(
            next_values, policy.action_mask(batch.next_obs), judged
        )
        arguments = policy.network, batch, target
        params, optimizer, metrics = parts.gradient_step(
            self.loss, self.optimizer_at_rate(lr), policy.params, learner.optimizer, *arguments, key=key
        )
        return params, learner.replace(optimizer=optimizer), metrics
