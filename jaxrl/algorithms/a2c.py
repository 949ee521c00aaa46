"""Advantage actor-critic (Mnih et al. 2016, made synchronous), with Stable-Baselines3's losses and defaults."""

from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl import parts
from jaxrl.parts import Metrics, OnPolicyMinibatch, OnPolicyState, Transition


class A2C(parts.OnPolicy):
    """A2C for any actions. In a `Trainer`, settings that are left out come from the preset."""

    lr: float = 7e-4
    rollout_steps: int = 5
    gae_lambda: float = 1.0
    normalize_advantage: bool = False

    def update(
        self, state: OnPolicyState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        """Takes one gradient step on the whole rollout."""
        policy, scaler, reward = state.policy, state.reward_scaler, rollout.reward
        if scaler is not None:
            scaler, reward = scaler(reward, rollout.done, self.gamma)
        value, next_value = parts.rollout_values(policy, rollout)
        advantage = parts.gae(
            reward, value, next_value, rollout.terminated, rollout.truncated, self.gamma, self.gae_lambda
        )
        samples = parts.RolloutSamples(policy, rollout, advantage, advantage + value, self.steps_in_sequence)
        network, batch = samples.take(samples.all_indices(), key)
        weights, unflatten = self.flatten_for_optimizer(policy.params)
        lr = self.lr_at_progress(progress)
        weights, optimizer_state, metrics = parts.gradient_step(
            lambda flat: self.loss(unflatten(flat), network, batch),
            self.optimizer_at_rate(lr),
            weights,
            state.optimizer,
            key=key,
        )
        params = self.decayed_params(unflatten(weights), optimizer_state, lr, steps=1)
        policy = policy.replace(params=params).observe(rollout.obs)
        return state.replace(policy=policy, optimizer=optimizer_state, reward_scaler=scaler), {
            "explained_variance": samples.explained_variance(),
            **jax.tree.map(jnp.mean, metrics),
            **self.metrics_of_lr(lr),
            "updates": jnp.int32(1),
        }

    def loss(self, params: Any, network: nn.Module, batch: OnPolicyMinibatch) -> tuple[jax.Array, Metrics]:
        """Returns the policy-gradient loss with its value and entropy terms, and the metrics to log."""
        outputs: Any = network.apply(params, batch.obs)
        distribution, value, *_ = outputs
        log_prob = distribution.log_prob(batch.action)
        chex.assert_equal_shape([log_prob, value, batch.advantage, batch.target])
        advantage = batch.advantage
        if self.normalize_advantage:
            advantage = parts.standardize(advantage, self.min_advantage_std)
        policy_loss = -(advantage * log_prob).mean()
        value_loss = jnp.square(value - batch.target).mean()
        entropy = distribution.entropy().mean()
        loss = policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

    def builtin_optimizer(self, lr: Any) -> optax.GradientTransformation:
        return optax.rmsprop(lr, decay=0.99, eps=1e-5, eps_in_sqrt=False)  # This is how PyTorch defines RMSprop.
