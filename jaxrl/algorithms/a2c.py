"""Advantage actor-critic (Mnih et al. 2016, made synchronous), with Stable-Baselines3's losses and defaults."""

from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.algorithms.base import Metrics
from jaxrl.algorithms.parts.on_policy import Batch, OnPolicy


class A2C(OnPolicy):
    """A2C for any actions. In a `Trainer`, settings that are left out come from the preset."""

    lr: float = 7e-4
    rollout_steps: int = 5
    gae_lambda: float = 1.0
    normalize_advantage: bool = False

    def loss(self, params: Any, network: nn.Module, batch: Batch) -> tuple[jax.Array, Metrics]:
        outputs: Any = network.apply(params, batch.obs)
        distribution, value, *_ = outputs
        log_prob = distribution.log_prob(batch.action)
        chex.assert_equal_shape([log_prob, value, batch.advantage, batch.target])
        policy_loss = -(self._advantage(batch) * log_prob).mean()
        value_loss = jnp.square(value - batch.target).mean()
        entropy = distribution.entropy().mean()
        loss = policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

    def _batches(self, key: jax.Array, count: int) -> jax.Array:
        """One gradient step, on the whole rollout."""
        return jnp.arange(count)[None]

    def _step_rule(self, lr: Any) -> optax.GradientTransformation:
        return optax.rmsprop(lr, decay=0.99, eps=1e-5, eps_in_sqrt=False)  # As PyTorch's.
