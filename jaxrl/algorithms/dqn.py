"""Deep Q-learning (Mnih et al. 2015), with Stable-Baselines3's losses and defaults."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl import Policy, parts
from jaxrl.parts import Metrics, OffPolicyState, ReplayMinibatch, Spec, Transition, setting


class Learner(struct.PyTreeNode):
    """Holds DQN's state beside its policy. `target_age` counts each env's steps since the target was due to move."""

    target: Any
    optimizer: optax.OptState
    epsilon: jax.Array
    target_age: jax.Array


class DQN(parts.OffPolicy):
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
        spec.require_discrete_actions("DQN")

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        if self.epsilon_start == self.epsilon_end:
            idle["exploration_fraction"] = "while algo.epsilon_start equals algo.epsilon_end: change one, or remove it"
        if self.gamma == 0:
            names = ["target_interval", *(["double_q"] if self.double_q else [])]
            idle |= dict.fromkeys(names, "while algo.gamma is 0, since no target network is read: remove it")
        return idle

    def loss(
        self, params: Any, network: nn.Module, batch: ReplayMinibatch, target: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns the Huber loss of the chosen actions' values."""
        value = _pick(_values(network, params, batch.obs), batch.action)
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
        fallen = jnp.minimum(progress / self.exploration_fraction, 1)
        epsilon = self.epsilon_start + fallen * (self.epsilon_end - self.epsilon_start)
        learner = before.replace(target=target, epsilon=epsilon, target_age=age)
        state, metrics = super().update(state.replace(learner=learner), rollout, key, progress)
        return state, {**metrics, "epsilon": before.epsilon}

    @property
    def depends_on_run_length(self) -> bool:
        return True  # ε falls over a fraction of the run.

    def builtin_network(self, spec: Spec) -> nn.Module:
        return parts.QNetwork(self.hidden, spec.action_choices[0], self.actor_obs, self.layer_norm)

    def initial_learner(self, key: jax.Array, policy: Policy) -> Learner:
        optimizer = self.optimizer_at_rate(self.lr).init(policy.params)
        return Learner(policy.params, optimizer, jnp.asarray(self.epsilon_start), jnp.int32(0))

    def state_with_policy(self, state: OffPolicyState, policy: Policy) -> OffPolicyState:
        return state.replace(policy=policy, learner=state.learner.replace(target=policy.params))

    def exploring_actions(self, state: OffPolicyState, obs: Any, key: jax.Array) -> jax.Array:
        (coin_key, action_key), greedy = jax.random.split(key), state.policy.forward(obs)[0].mode()
        at_random = jax.random.uniform(coin_key, greedy.shape) < state.learner.epsilon
        random = parts.random_actions(action_key, state.policy, len(greedy), state.policy.action_mask(obs))
        return jnp.where(at_random, random, greedy)

    def learn_from_minibatch(
        self, policy: Policy, learner: Learner, batch: ReplayMinibatch, key: jax.Array, lr: jax.Array
    ) -> tuple[Any, Learner, Metrics]:
        next_values = _values(policy.network, learner.target, batch.next_obs)
        judged = _values(policy.network, policy.params, batch.next_obs) if self.double_q else next_values
        target = batch.reward + batch.discount * parts.greedy_value(
            next_values, policy.action_mask(batch.next_obs), judged
        )
        arguments = policy.network, batch, target
        params, optimizer, metrics = parts.gradient_step(
            self.loss, self.optimizer_at_rate(lr), policy.params, learner.optimizer, *arguments, key=key
        )
        return params, learner.replace(optimizer=optimizer), metrics

    def optimizer_at_rate(self, lr: Any) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), super().optimizer_at_rate(lr))


def _values(network: Any, params: Any, obs: Any) -> jax.Array:
    return network.apply(params, obs)[1]


def _pick(values: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.sum(values * jax.nn.one_hot(action, values.shape[1], dtype=values.dtype), axis=1)
