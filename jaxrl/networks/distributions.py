"""Action distributions. Each holds any batch shape, and sums over the action's own axes."""

import math

import jax
import jax.numpy as jnp
from flax import struct

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Gaussian(struct.PyTreeNode):
    """Independent normals. `mean` is [..., *action], and `log_std` is [*action]."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape, self.mean.dtype)

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return jnp.sum(-0.5 * z**2 - self.log_std - _LOG_SQRT_2PI, axis=tuple(range(-self.log_std.ndim, 0)))

    def entropy(self) -> jax.Array:
        batch_shape = self.mean.shape[: self.mean.ndim - self.log_std.ndim]
        return jnp.full(batch_shape, jnp.sum(self.log_std + 0.5 + _LOG_SQRT_2PI))


class Categorical(struct.PyTreeNode):
    """One of n actions. `logits` is [..., n]."""

    logits: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.logits)

    def mode(self) -> jax.Array:
        return jnp.argmax(self.logits, axis=-1)

    def log_prob(self, action: jax.Array) -> jax.Array:
        chosen = action[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.sum(jnp.where(chosen, jax.nn.log_softmax(self.logits), 0), axis=-1)

    def entropy(self) -> jax.Array:
        log_p = jax.nn.log_softmax(self.logits)
        return -jnp.sum(jnp.exp(log_p) * log_p, axis=-1)


Distribution = Gaussian | Categorical
