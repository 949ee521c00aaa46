"""Normalises observations, rewards and advantages, by the formulas of Stable-Baselines3's VecNormalize.

Unless `cap_outliers` is off, outliers are capped before they enter the statistics.
"""

from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from jaxrl.algorithms.parts import outliers, roles, shards
from jaxrl.algorithms.parts.loops import once_if
from jaxrl.algorithms.parts.outliers import FEWEST_SAMPLES, Fence, RewardCap
from jaxrl.algorithms.parts.returns import running_returns
from jaxrl.compiler import fusion

_EPSILON = 1e-8
_CLIP = 10.0
_HUGE = 1e15
"""Squares of this still add up within float32."""
_MOST_SORTED = 256
_SPOILT = 8
"""Statistics start again once they hold a reward that is this many times what would pass today."""


class Moments(struct.PyTreeNode):
    """Keeps the mean and variance, for each dimension, of all the batches so far on all the devices.

    Every batch has the same weight, so they must all be of one size. With `cap_outliers`, a value counts as at most 20
    standard deviations from the mean, and an entry that has been constant is normalised to 0. A run with
    `algo.cap_outliers=false` takes that out of the state that `init` returns.

    >>> moments = parts.Moments.create(shape=()).update(jnp.array([1.0, 5.0]))
    >>> moments.mean.item(), moments.var.item(), round(moments.normalize(7.0).item(), 3)
    (3.0, 4.0, 2.0)
    """

    mean: jax.Array
    var: jax.Array
    batches: jax.Array
    """Batches are counted because a count of samples would wrap an int32, or stall a float32 at 16.7 million."""
    fence: Fence | None = None
    standardizes: bool = struct.field(pytree_node=False, default=True)
    """If it is False, `normalize` only caps outliers."""

    @classmethod
    def create(cls, shape: tuple[int, ...], cap_outliers: bool = True) -> Self:
        fence = Fence.create(shape) if cap_outliers else None
        return cls(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32), jnp.int32(0), fence)

    @fusion.rows()  # XLA sums over a batch without storing the terms.
    def update(self, batch: jax.Array) -> Self:
        """Merges in `batch`, which is [samples, *shape]."""
        chex.assert_shape(batch, (None, *self.mean.shape))
        if self.fence is None:
            batch_mean, batch_var = shards.moments(batch)
            return self._merged(batch_mean - self.mean, batch_var)
        batch = jnp.asarray(batch, jnp.float32)
        if len(batch) * shards.device_count() < FEWEST_SAMPLES:
            return self._with_few(_pooled(batch), self.fence)
        # The first batch has no past to be judged by. An odd stride does not keep to the same few envs.
        stride = (len(batch) // _MOST_SORTED) | 1
        start = once_if(
            self.batches == 0, lambda _, batch: outliers.bulk(_pooled(batch[::stride])), (self.mean, self.var), batch
        )
        return self.replace(mean=start[0], var=start[1])._with_capped(batch, self.fence, shards.device_count())

    def normalize(self, x: jax.Array) -> jax.Array:
        """Returns (x − mean) / √(var + 1e-8), clipped to ±10."""
        if not self.standardizes:
            limit = jnp.where(self.batches > 0, outliers.raw_limit(self.mean, self.var), _HUGE)
            return jnp.clip(x, self.mean - limit, self.mean + limit)
        if self.fence is None:
            return self.scale(x - self.mean)
        # The usual 1e-8 would drown an array that is in tiny units.
        epsilon = jnp.clip(self.var.max(initial=0) / 100, _HUGE**-2, _EPSILON)
        gain = jnp.where(outliers.is_constant(self.mean, self.var), 0, jax.lax.rsqrt(self.var + epsilon))
        # An entry that only jittered is as good as constant, once it is far from all that was seen.
        seen = jnp.where(self.var < epsilon, self.fence.limit(self.mean, self.var), np.inf)
        return jnp.where(abs(x - self.mean) > seen, 0, jnp.clip((x - self.mean) * gain, -_CLIP, _CLIP))

    def scale(self, x: jax.Array) -> jax.Array:
        """Returns x / √(var + 1e-8), clipped to ±10."""
        return jnp.clip(x * jax.lax.rsqrt(self.var + _EPSILON), -_CLIP, _CLIP)

    def _merged(self, shift: jax.Array, batch_var: jax.Array) -> Self:
        """Merges in a batch whose mean lies `shift` from ours (Chan, Golub and LeVeque's pairwise formula)."""
        weight = 1 / (self.batches.astype(jnp.float32) + 1)
        var = (1 - weight) * (self.var + weight * shift**2) + weight * batch_var
        return self.replace(mean=self.mean + weight * shift, var=var, batches=self.batches + 1)

    def _with_capped(self, batch: jax.Array, fence: Fence, shares: int = 1) -> Self:
        """Merges in a batch with its outliers capped. It is one of `shares` that the devices hold."""
        limit = fence.limit(self.mean, self.var) if self.standardizes else outliers.raw_limit(self.mean, self.var)
        mean = self.mean
        # Distances are summed, since those of a constant entry are exactly 0, and a sum of its values is rounded.
        farthest = shards.device_max(abs(batch - mean).max(axis=0))

        def means(kept: jax.Array) -> tuple[jax.Array, jax.Array]:
            return shards.device_mean((kept.mean(axis=0), jnp.square(kept).mean(axis=0)))

        def with_caps(_: Any, batch: jax.Array) -> tuple[Any, jax.Array]:
            capped = (abs(batch - mean) > limit).sum(dtype=jnp.int32)
            return means(jnp.clip(batch - mean, -limit, limit)), shards.device_sum(capped) if shares > 1 else capped

        uncapped = means(batch - mean), jnp.int32(0)
        (shift, square), capped = once_if((farthest > limit).any(), with_caps, uncapped, batch)
        reach = jnp.where(outliers.is_constant(self.mean, self.var), jnp.minimum(farthest, limit), fence.reach)
        fence = fence.replace(reach=reach, capped=fence.capped + capped)
        return self._merged(shift, jnp.maximum(square - shift**2, 0)).replace(fence=fence)

    def _with_few(self, batch: jax.Array, fence: Fence) -> Self:
        """Takes the first batches as they come, and once they have enough samples, starts again from all of them."""
        needed = -(-FEWEST_SAMPLES // len(batch))
        is_early = self.batches < needed
        fence = fence.replace(
            first=jnp.where(is_early, jnp.concatenate([batch, fence.first])[: len(fence.first)], fence.first)
        )
        trusting = self._merged(batch.mean(axis=0) - self.mean, batch.var(axis=0)).replace(fence=fence)
        merged = jax.tree.map(lambda *pair: jnp.where(is_early, *pair), trusting, self._with_capped(batch, fence))

        def start_again(_: Self, first: jax.Array) -> Self:
            mean, var = outliers.bulk(first)
            anew = self.replace(mean=mean, var=var, batches=jnp.int32(0))._with_capped(first, fence)
            return anew.replace(batches=merged.batches)

        result: Self = once_if(merged.batches == needed, start_again, merged, fence.first[: needed * len(batch)])
        return result


def _pooled(batch: jax.Array) -> jax.Array:
    """Returns the samples of all the devices, small enough to be squared."""
    return jnp.clip(shards.gathered(batch), -_HUGE, _HUGE)


class RewardScaler(struct.PyTreeNode):
    """Divides rewards by the spread of the discounted return, which keeps values near 1 whatever the task pays.

    With G_t = γ G_{t−1} + r_t in each episode, a reward becomes r_t / √(Var G + 1e-8), clipped to ±10. With
    `cap_outliers`, which a run can turn off as in `Moments`, G sums the rewards that a `RewardCap` has capped, and a
    blow-up becomes ±2.5.

    >>> reward, done = jnp.array([[10.0], [30.0]]), jnp.ones((2, 1), bool)
    >>> scaler, scaled = parts.RewardScaler.create(num_envs=1)(reward, done, gamma=0.99)
    >>> scaled.round().tolist()
    [[1.0], [3.0]]
    """

    moments: Moments = roles.learned_field()
    returns: jax.Array = roles.per_env_field(0)
    cap: RewardCap | None = None
    largest: jax.Array | None = None
    """If there is a cap, the sizes of the largest rewards in the statistics: within an episode, and at its end."""

    @classmethod
    def create(cls, num_envs: int, cap_outliers: bool = True) -> Self:
        plain = cls(Moments.create((), cap_outliers=False), jnp.zeros(num_envs, jnp.float32))
        if not cap_outliers:
            return plain
        return plain.replace(cap=RewardCap.create(least=0), largest=jnp.zeros(2, jnp.float32))

    def __call__(self, reward: jax.Array, done: jax.Array, gamma: ArrayLike) -> tuple[Self, jax.Array]:
        """Takes rewards [time, envs] into the statistics, and returns the new scaler and those rewards scaled."""
        scaler, capped = self._capping(reward, done)
        carried, returns = running_returns(scaler.returns, capped, done, gamma)
        moments = scaler.moments.update(returns.ravel())
        scaled = moments.scale(reward)
        if scaler.cap is not None:  # Even ±10 throws an algorithm that takes one step on each small batch.
            scaled = jnp.where(scaler.cap.is_blow_up(reward), scaled / 4, scaled)
        return scaler.replace(moments=moments, returns=carried), scaled

    def _capping(self, reward: jax.Array, done: jax.Array) -> tuple[Self, jax.Array]:
        """Returns the scaler with its new limit, and the capped rewards.

        An outlier among zeros passes for a sparse reward. Once the real ones show it up, it is forgotten.
        """
        if self.cap is None or self.largest is None:
            return self, reward
        cap = self.cap.update(reward, done, done)
        within, last = self.largest / _SPOILT
        is_spoilt, capped = (within > cap.limit) | cap.is_blow_up(last), cap(reward, done)
        moments, returns, largest = jax.tree.map(
            lambda leaf: jnp.where(is_spoilt, 0, leaf), (self.moments, self.returns, self.largest)
        )
        sizes = jnp.stack([abs(capped).max(where=chosen, initial=0) for chosen in (~done, done)])
        largest = jnp.maximum(largest, shards.device_max(sizes))
        return self.replace(moments=moments, returns=returns, cap=cap, largest=largest), capped


def standardize(x: jax.Array, min_std: Any = 0.0) -> jax.Array:
    """Returns (x − mean) / (std + 1e-8) for x [batch], with the sample statistics of all the devices' batches together.

    A std below `min_std` counts as that. A single sample has no spread, and is returned as it is.

    >>> parts.standardize(jnp.array([2.0, 4.0, 6.0])).round(3).tolist()
    [-1.0, 0.0, 1.0]
    """
    size = len(x) * shards.device_count()
    if size == 1:
        return x
    centred = x - shards.device_mean(x.mean())
    std = jnp.sqrt(shards.device_sum(jnp.square(centred).sum()) / (size - 1))
    return centred / (jnp.maximum(std, min_std) + _EPSILON)
