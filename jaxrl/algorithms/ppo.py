"""Proximal policy optimisation (Schulman et al. 2017), with Stable-Baselines3's losses and defaults."""

from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.algorithms.base import Metrics, Spec
from jaxrl.algorithms.parts import optimizers, shards
from jaxrl.algorithms.parts.on_policy import Batch, OnPolicy
from jaxrl.algorithms.parts.shuffle import permutations
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting


class PPO(OnPolicy):
    """PPO for any actions. In a `Trainer`, settings that are left out come from the preset."""

    rollout_steps: int = 2048
    batch_size: int = setting(64, "samples in one gradient step", minimum=1)
    epochs: int = setting(10, "passes over each rollout", minimum=1)
    clip_range: float = setting(0.2, "how far an action's probability ratio may move from 1", above=0)
    clip_value: bool = setting(False, "let a value gain nothing by moving more than clip_range from the rollout's")
    adapt_lr: bool = setting(False, "after each gradient step, move the rate to hold the KL near kl_target")
    kl_target: float = setting(0.01, "for adapt_lr: the KL divergence from the rollout's policy", above=0)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.batch_size > spec.num_envs * self.rollout_steps:
            raise ConfigError(
                f"algo.batch_size={self.batch_size} is larger than the rollout of {spec.num_envs * self.rollout_steps}"
                f" samples (num_envs={spec.num_envs} times algo.rollout_steps={self.rollout_steps}):"
                " lower it, or raise one of those"
            )
        if self.adapt_lr and optimizers.has_own_rate(self.optimizer):
            raise ConfigError("algo.adapt_lr has no effect on a finished optimiser: give a function of the rate")
        if self.batch_size % self._length:
            raise ConfigError(
                f"algo.batch_size={self.batch_size} must be a multiple of algo.sequence_steps={self._length}"
            )

    def loss(self, params: Any, network: nn.Module, batch: Batch) -> tuple[jax.Array, Metrics]:
        """The clipped objective (equation 9 of the paper), negated."""
        outputs: Any = network.apply(params, batch.obs)
        distribution, value, *_ = outputs
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        chex.assert_equal_shape([log_ratio, value, batch.advantage, batch.target])
        ratio, advantage = jnp.exp(log_ratio), self._advantage(batch)
        clipped = jnp.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        policy_loss = -jnp.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = self._value_errors(value, batch).mean()
        entropy = distribution.entropy().mean()
        return policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": (ratio != clipped).mean(),
        }

    def _value_errors(self, value: jax.Array, batch: Batch) -> jax.Array:
        errors, old = jnp.square(value - batch.target), batch.target - batch.advantage
        clipped = old + jnp.clip(value - old, -self.clip_range, self.clip_range)
        return jnp.maximum(errors, jnp.square(clipped - batch.target)) if self.clip_value else errors

    def _first_rate(self) -> jax.Array | None:
        return jnp.float32(self.lr) if self.adapt_lr else None

    def _next_rate(self, rate: jax.Array, metrics: Metrics) -> jax.Array:
        """The rule of Rudin et al. 2022."""
        if "approx_kl" not in metrics:
            raise ConfigError("algo.adapt_lr needs the metric approx_kl: return that from your loss")
        lower, higher = jnp.maximum(rate / 1.5, 1e-5), jnp.minimum(rate * 1.5, 1e-2)
        excess = metrics["approx_kl"] / self.kl_target
        return jnp.where(excess > 2, lower, jnp.where(excess < 0.5, higher, rate))

    def _batches(self, key: jax.Array, count: int) -> jax.Array:
        """A new order in each epoch. Samples that fill no batch sit out that epoch."""
        orders, size = permutations(key, self.epochs, count), self.batch_size // self._length // shards.count()
        return orders[:, : count - count % size].reshape(-1, size)

    def _step_rule(self, lr: Any) -> optax.GradientTransformation:
        return optax.adam(lr, eps=1e-5)
