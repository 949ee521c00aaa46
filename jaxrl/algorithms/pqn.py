"""Parallelised Q-networks (Gallici et al. 2024): Q(λ) on many envs, with LayerNorm and no replay or target network."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl import Policy, parts
from jaxrl.parts import Metrics, ReplayMinibatch, Spec, Transition, setting


class State(struct.PyTreeNode):
    """Holds PQN's state. `variant` is any pytree that a subclass keeps, and `update` passes it on unchanged."""

    policy: Policy
    optimizer: optax.OptState
    epsilon: jax.Array
    variant: Any = None
    reward_cap: parts.RewardCap | None = None


class PQN(parts.QLearning, parts.WithMemory):
    """PQN for discrete actions. In a `Trainer`, settings that are left out come from the preset."""

    lr: float = 5e-4
    hidden: tuple[int, ...] = (128, 128)
    rollout_steps: int = 32
    layer_norm: bool = True
    batch_size: int = setting(32, "samples in one gradient step", minimum=1)
    epochs: int = setting(2, "passes over each rollout", minimum=1)
    q_lambda: float = setting(0.65, "the return's trade of bias (0) for variance (1)", minimum=0, maximum=1)

    def init(self, key: jax.Array, spec: Spec) -> State:
        policy = self.own_or_builtin_policy(key, spec, self.builtin_network)
        optimizer = self.optimizer_at_rate(self.lr).init(policy.params)
        cap = parts.RewardCap.create() if self.cap_outliers else None
        return State(policy, optimizer, jnp.asarray(self.epsilon_start), reward_cap=cap)

    @parts.use_kernels()
    def act(self, state: State, memory: Any, obs: Any, key: jax.Array) -> tuple[jax.Array, Any, Any]:
        if memory is None:
            return self.epsilon_greedy_actions(state.policy, obs, state.epsilon, key), None, None
        (distribution, *_), next_memory = state.policy.recall(obs, memory)
        action = self.with_random_actions(state.policy, obs, distribution.mode(), state.epsilon, key)
        return action, next_memory, {"memory": memory}

    @parts.use_kernels()
    def update(self, state: State, rollout: Transition, key: jax.Array, progress: jax.Array) -> tuple[State, Metrics]:
        policy, cap, lr = state.policy, state.reward_cap, self.lr_at_progress(progress)
        if cap is not None:
            cap = cap.update(rollout.reward, rollout.done, rollout.terminated)
            rollout = rollout.replace(reward=cap(rollout.reward, rollout.terminated))

        # 1. The targets are the λ-returns of the rollout, from the network that played it.
        rollout = rollout.replace(extras={"memory": None}) if policy.first_memory(1) is None else rollout

        def best_value(step: Transition) -> jax.Array:
            memory = step.extras["memory"]
            memory = None if memory is None else policy.recall(step.obs, memory)[1]
            return parts.greedy_value(policy.recall(step.next_obs, memory)[0][1], policy.action_mask(step.next_obs))

        best, ends = jax.lax.map(best_value, rollout), (rollout.terminated, rollout.truncated)
        target = parts.lambda_returns(rollout.reward, best, *ends, self.gamma, self.q_lambda)
        samples = parts.RolloutSamples(policy, rollout, target, target, self.steps_in_sequence)
        reward, discount = rollout.reward.ravel(), self.gamma * ~ends[0].ravel()

        # 2. In each epoch, take one gradient step on each minibatch of the shuffled samples.
        def learn(carry: tuple[Any, Any], step: tuple[jax.Array, jax.Array]) -> tuple[tuple[Any, Any], Metrics]:
            (indices, key), optimizer = step, self.optimizer_at_rate(lr)
            network, taken = samples.take(indices)
            batch = ReplayMinibatch(taken.obs, taken.action, reward[indices], discount[indices], taken.next_obs)
            arguments = network, batch.with_key(key), taken.target
            params, optimizer_state, metrics = parts.gradient_step(self.loss, optimizer, *carry, *arguments, key=key)
            return (params, optimizer_state), metrics

        shuffle_key, loss_key = jax.random.split(key)
        minibatches = samples.shuffled_indices(shuffle_key, self.epochs, self.batch_size)
        start, keys = (policy.params, state.optimizer), jax.random.split(loss_key, len(minibatches))
        (params, optimizer), metrics = jax.lax.scan(learn, start, (minibatches, keys))

        # 3. Move the observation statistics, and lower ε for the next rollout.
        policy, epsilon = policy.replace(params=params).observe(rollout.obs), self.epsilon_at_progress(progress)
        return state.replace(policy=policy, optimizer=optimizer, epsilon=epsilon, reward_cap=cap), {
            **jax.tree.map(jnp.mean, metrics),
            **self.metrics_of_lr(lr),
            "epsilon": state.epsilon,
            "updates": jnp.int32(len(minibatches)),
        }

    def loss(
        self, params: Any, network: nn.Module, batch: ReplayMinibatch, target: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns half the mean squared error of the chosen actions' values."""
        value = self.values_of_taken_actions(params, network, batch)
        loss = optax.l2_loss(value, target).mean()
        return loss, {"critic_loss": loss, "q_value": value.mean()}

    def builtin_network(self, spec: Spec) -> nn.Module:
        if not self.memory_size:
            return super().builtin_network(spec)
        sizes = self.hidden, spec.action_choices[0], self.memory_size
        return parts.RecurrentQNetwork(*sizes, self.actor_obs, self.layer_norm)

    def builtin_optimizer(self, lr: Any) -> optax.GradientTransformation:
        return optax.radam(lr)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        spec.require_minibatch(self.batch_size, self.rollout_steps)

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        if self.rollout_steps == 1 or self.gamma == 0:
            idle["q_lambda"] = "while algo.rollout_steps is 1 or algo.gamma is 0: raise that, or remove it"
        return idle

    def sizes_of_update(self) -> parts.UpdateSizes:
        return parts.UpdateSizes(self.batch_size, self.steps_in_sequence, self.epochs)
