"""Running normalisation of observations and rewards, with the constants of Stable-Baselines3's VecNormalize."""

from typing import Self

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from jaxrl.algorithms.parts import roles, shards
from jaxrl.algorithms.parts.returns import running_returns

_EPSILON = 1e-8
_CLIP = 10.0


class Moments(struct.PyTreeNode):
    """The mean and variance, for each dimension, of all the batches so far. Batches must be of one size."""

    mean: jax.Array
    var: jax.Array
    batches: jax.Array
    """Counting samples would wrap an int32 at 2.1 billion, or stall a float32 at 16.7 million."""

    @classmethod
    def create(cls, shape: tuple[int, ...]) -> Self:
        return cls(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32), jnp.int32(0))

    def update(self, batch: jax.Array) -> Self:
        """Merges in `batch`, which is [samples, *shape] (Chan, Golub and LeVeque's pairwise formula)."""
        chex.assert_shape(batch, (None, *self.mean.shape))
        weight = 1 / (self.batches.astype(jnp.float32) + 1)
        batch_mean, batch_var = shards.moments(batch)
        shift = batch_mean - self.mean
        var = (1 - weight) * (self.var + weight * shift**2) + weight * batch_var
        return self.replace(mean=self.mean + weight * shift, var=var, batches=self.batches + 1)

    def normalize(self, x: jax.Array) -> jax.Array:
        return self.scale(x - self.mean)

    def scale(self, x: jax.Array) -> jax.Array:
        return jnp.clip(x * jax.lax.rsqrt(self.var + _EPSILON), -_CLIP, _CLIP)


class RewardScaler(struct.PyTreeNode):
    """Divides rewards by the spread of the discounted return, which keeps values near 1 whatever the task pays."""

    moments: Moments = roles.learned()
    returns: jax.Array = roles.per_env(0)

    @classmethod
    def create(cls, num_envs: int) -> Self:
        return cls(Moments.create(()), jnp.zeros(num_envs, jnp.float32))

    def __call__(self, reward: jax.Array, done: jax.Array, gamma: ArrayLike) -> tuple[Self, jax.Array]:
        """Takes in rewards [time, envs], and returns the new scaler and those rewards scaled."""
        carried, returns = running_returns(self.returns, reward, done, gamma)
        moments = self.moments.update(returns.ravel())
        return self.replace(moments=moments, returns=carried), moments.scale(reward)
