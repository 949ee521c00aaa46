"""Tells rare, huge values from the usual ones, so that one glitch of an env cannot spoil a run.

An outlier is capped and never dropped, and the cap rises if it keeps coming back.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from jaxrl.algorithms.parts import shards

_SPREADS = 20.0
"""An entry is capped this many standard deviations from its mean. Its variance grows if 1 value in 20² is that far."""
_ROOM = 10.0
"""An entry that has no spread to be judged by may move this far, or this many times its own size if that is more."""
FEWEST_SAMPLES = 8
"""It takes this many samples to tell that one of them is an outlier."""

_SIZES = np.float32(2.0) ** np.arange(-28, 36, dtype=np.float32)
_FRACTION_BITS = np.finfo(np.float32).nmant
_HEADROOM = 128.0
"""A reward is an outlier beyond this multiple of the greatest of the `_SIZES` that is the task's own."""
_MEMORIES = np.array([1e7, 1e5])
"""The env steps over which rewards are counted. The long count remembers a size, and the short one soon sees a new."""
_FEWEST_REWARDS, _FEWEST_BLOW_UPS = 16, 100
_LEARNABLE = 100.0
"""A network can learn rewards up to this size without scaling."""
_BLOW_UP = 256.0


def is_constant(mean: jax.Array, var: jax.Array) -> jax.Array:
    """Returns whether each entry's spread is only rounding: of its own value, or of the array's liveliest entry."""
    liveliest = jnp.sqrt(jnp.minimum(var.max(initial=0), 1))
    return var <= jnp.square(np.finfo(np.float32).eps * (abs(mean) + 2 * liveliest))


def room(mean: jax.Array) -> jax.Array:
    return _ROOM * jnp.maximum(abs(mean), 1)


def bulk(samples: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns for each entry the median of samples [count, ...], and a variance without their outer eighths."""
    ordered, outer = jnp.sort(samples, axis=0), len(samples) // FEWEST_SAMPLES
    return ordered[len(samples) // 2], jnp.square((ordered[-1 - outer] - ordered[outer]) / 2)


def raw_limit(mean: jax.Array, var: jax.Array) -> jax.Array:
    """Returns how far an entry that is not standardised may lie from its mean. A small number harms no network."""
    return jnp.maximum(_SPREADS * jnp.sqrt(var), room(mean))


class Fence(struct.PyTreeNode):
    """Holds what `Moments` needs to keep outliers out of its statistics."""

    reach: jax.Array
    """How far each entry moved when it first left a constant value. A flag that is seldom set may go there again."""
    first: jax.Array
    """The first samples, if a batch has too few to judge them by itself."""
    capped: jax.Array
    """How many values have been capped. It may wrap, since only its differences are read."""

    @classmethod
    def create(cls, shape: tuple[int, ...]) -> Self:
        first = jnp.zeros((2 * (FEWEST_SAMPLES - 1), *shape), jnp.float32)
        return cls(jnp.zeros(shape, jnp.float32), first, jnp.int32(0))

    def limit(self, mean: jax.Array, var: jax.Array) -> jax.Array:
        """Returns how far each entry may lie from its mean."""
        return jnp.where(is_constant(mean, var), room(mean), jnp.maximum(_SPREADS * jnp.sqrt(var), self.reach))


class RewardCap(struct.PyTreeNode):
    """Counts how often rewards reach each power of two, and from that gives the `limit` beyond which one is an outlier.

    A size is the task's own if most rewards that are not zero reach it, or if it keeps coming back: in 1 episode of 100
    or 1 step of 200. It then stays so, however rare the policy makes it. The limit is 128 times the greatest such size,
    and at least `least`, which by default leaves alone any reward that a network can learn unscaled. A reward that ends
    its episode is no outlier unless it `is_blow_up`. The size of a blow-up must come in 1 episode of 10 to count.

    >>> reward = jnp.ones((100, 1)).at[7].set(-1e4)
    >>> cap = parts.RewardCap.create().update(reward, done=reward > 1, terminated=reward > 1)
    >>> cap(reward, terminated=False).min().item(), cap(reward, terminated=True).min().item(), cap.capped.item()
    (-32.0, -10000.0, 1)
    """

    reached: jax.Array
    """For each of the two memories, how many rewards have reached each size."""
    steps: jax.Array
    episodes: jax.Array
    proven: jax.Array
    """The greatest size that has kept coming back, at any time."""
    limit: jax.Array
    capped: jax.Array
    """How many rewards were outliers when they came. It may wrap, since only its differences are read."""
    least: float = struct.field(pytree_node=False)

    @classmethod
    def create(cls, least: float = _LEARNABLE) -> Self:
        reached, totals = jnp.zeros((len(_MEMORIES), len(_SIZES)), jnp.float32), jnp.zeros(len(_MEMORIES), jnp.float32)
        return cls(reached, totals, totals, jnp.float32(0), jnp.float32(_HEADROOM * _SIZES[-1]), jnp.int32(0), least)

    def update(self, reward: jax.Array, done: jax.Array, terminated: jax.Array) -> Self:
        """Counts the rewards [time, envs] of all the devices."""
        new, new_steps = (_reaching(reward), done.sum(dtype=jnp.float32)), reward.size * shards.device_count()
        (new_reached, new_episodes), kept = shards.device_sum(new), np.exp(-new_steps / _MEMORIES).astype("float32")
        reached = kept[:, None] * self.reached + new_reached
        steps, episodes = kept * self.steps + new_steps, kept * self.episodes + new_episodes

        usual = jnp.maximum(_greatest(reached[0] > 0.6 * reached[0, 0]), self.proven)
        is_absurd = self._allowing(usual).is_blow_up(jnp.asarray(_SIZES))
        # An endless episode counts as one in every 1000 steps.
        rare = jnp.maximum(episodes, steps / 1000)[:, None] / jnp.where(is_absurd, 10, 100)
        blow_ups = jnp.where(is_absurd, reached, 0).max(axis=1, keepdims=True)
        counts = jnp.where(is_absurd, reached, reached - blow_ups)  # They are no evidence for the sizes below them.
        recurs = (counts > jnp.maximum(jnp.minimum(rare, steps[:, None] / 200), _FEWEST_REWARDS)).any(axis=0)
        # One blow-up may last for many steps, and must not be believed for ever.
        proven = jnp.maximum(_greatest(recurs & (~is_absurd | (reached[0] > _FEWEST_BLOW_UPS))), self.proven)

        cap = self._allowing(jnp.maximum(_greatest(recurs), usual))
        capped = self.capped + shards.device_sum((cap(reward, terminated) != reward).sum(dtype=jnp.int32))
        return cap.replace(reached=reached, steps=steps, episodes=episodes, proven=proven, capped=capped)

    def __call__(self, reward: jax.Array, terminated: ArrayLike) -> jax.Array:
        """Returns the rewards, with each outlier as a quarter of the limit.

        A larger one would feed on itself in a critic, whose value after a step is much like its value before.
        """
        is_outlier = jnp.where(terminated, self.is_blow_up(reward), abs(reward) > self.limit)
        return jnp.where(is_outlier, jnp.sign(reward) * self.limit / 4, reward)

    def is_blow_up(self, reward: jax.Array) -> jax.Array:
        """Returns whether each reward is so far beyond the limit, and so large, that it is hardly a bonus."""
        return abs(reward) > _BLOW_UP * jnp.maximum(self.limit, _LEARNABLE)

    def _allowing(self, size: jax.Array) -> Self:
        return self.replace(limit=jnp.maximum(_HEADROOM * size, self.least))


def _reaching(reward: jax.Array) -> jax.Array:
    """Returns how many rewards reach each of the `_SIZES`. A float's exponent says which is the greatest."""
    size = abs(reward).ravel().astype(jnp.float32)
    exponent = (size.view(jnp.int32) >> _FRACTION_BITS) - (_SIZES[0].view(np.int32) >> _FRACTION_BITS)
    counts = jnp.bincount(jnp.clip(exponent, 0, len(_SIZES) - 1), jnp.int32(size >= _SIZES[0]), length=len(_SIZES))
    return jnp.where(np.tri(len(_SIZES), dtype=bool).T, counts, 0).sum(axis=1).astype(jnp.float32)


def _greatest(chosen: jax.Array) -> jax.Array:
    return jnp.where(chosen, _SIZES, _SIZES[0]).max()
