"""Normalises observations, rewards and advantages, with the constants of Stable-Baselines3's VecNormalize."""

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
    """Keeps the mean and variance, for each dimension, of all the batches so far on all the devices.

    Every batch has the same weight, so they must all be of one size.

    >>> moments = parts.Moments.create(shape=()).update(jnp.array([1.0, 5.0]))
    >>> moments.mean.item(), moments.var.item(), round(moments.normalize(7.0).item(), 3)
    (3.0, 4.0, 2.0)
    """

    mean: jax.Array
    var: jax.Array
    batches: jax.Array
    """Batches are counted because a count of samples would wrap an int32, or stall a float32 at 16.7 million."""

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
        """Returns (x − mean) / √(var + 1e-8), clipped to ±10."""
        return self.scale(x - self.mean)

    def scale(self, x: jax.Array) -> jax.Array:
        """Returns x / √(var + 1e-8), clipped to ±10."""
        return jnp.clip(x * jax.lax.rsqrt(self.var + _EPSILON), -_CLIP, _CLIP)


class RewardScaler(struct.PyTreeNode):
    """Divides rewards by the spread of the discounted return, which keeps values near 1 whatever the task pays.

    With G_t = γ G_{t−1} + r_t in each episode, a reward becomes r_t / √(Var G + 1e-8), clipped to ±10.

    >>> reward, done = jnp.array([[10.0], [30.0]]), jnp.ones((2, 1), bool)
    >>> scaler, scaled = parts.RewardScaler.create(num_envs=1)(reward, done, gamma=0.99)
    >>> scaled.round().tolist()
    [[1.0], [3.0]]
    """

    moments: Moments = roles.learned_field()
    returns: jax.Array = roles.per_env_field(0)

    @classmethod
    def create(cls, num_envs: int) -> Self:
        return cls(Moments.create(()), jnp.zeros(num_envs, jnp.float32))

    def __call__(self, reward: jax.Array, done: jax.Array, gamma: ArrayLike) -> tuple[Self, jax.Array]:
        """Takes rewards [time, envs] into the statistics, and returns the new scaler and those rewards scaled."""
        carried, returns = running_returns(self.returns, reward, done, gamma)
        moments = self.moments.update(returns.ravel())
        return self.replace(moments=moments, returns=carried), moments.scale(reward)


def standardize(x: jax.Array) -> jax.Array:
    """Returns (x − mean) / (std + 1e-8) for x [batch], with the sample statistics of all the devices' batches together.

    A single sample has no spread, and is returned as it is.

    >>> parts.standardize(jnp.array([2.0, 4.0, 6.0])).round(3).tolist()
    [-1.0, 0.0, 1.0]
    """
    size = len(x) * shards.device_count()
    if size == 1:
        return x
    centred = x - shards.device_mean(x.mean())
    return centred / (jnp.sqrt(shards.device_sum(jnp.square(centred).sum()) / (size - 1)) + _EPSILON)
