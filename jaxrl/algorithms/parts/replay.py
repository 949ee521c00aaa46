"""A replay buffer that stays on the device and is written in place."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from jaxrl.algorithms.base import Transition
from jaxrl.algorithms.parts import roles, shards
from jaxrl.algorithms.parts.keyed import Keyed
from jaxrl.algorithms.parts.outliers import RewardCap


class ReplayMinibatch(Keyed):
    """Holds n-step transitions, each array as [batch, ...]. A critic's target is `reward + discount × V(next_obs)`.

    Over the m ≤ n steps that were followed, `reward` is Σ_{k<m} γᵏ r_k. `discount` is γᵐ, or 0 after a termination.
    `key` is a random key for the loss.

    >>> steps = parts.Transition.zeros(policy, steps=1, num_envs=2)
    >>> parts.ReplayBuffer.create(steps, 10).add(steps).sample(key, 3, n_steps=1, gamma=0.5).discount.tolist()
    [0.5, 0.5, 0.5]
    """

    obs: Any
    action: jax.Array
    reward: jax.Array
    discount: jax.Array
    next_obs: Any


class ReplayBuffer(struct.PyTreeNode):
    """Keeps the latest steps in a ring of rows, each with one step of every env. Each device keeps its own envs'.

    Never pass a buffer through `cond` or `where`, since either would copy it whole.

    >>> steps = parts.Transition.zeros(policy, steps=8, num_envs=2)
    >>> buffer = parts.ReplayBuffer.create(steps, size=1000).add(steps)
    >>> buffer.sample(key, size=32, n_steps=3, gamma=0.99).obs.shape
    (32, 4)
    """

    steps: Transition = roles.per_env_field(1)
    """Every leaf is [rows, envs, ...]."""
    cursor: jax.Array = roles.counter_field()
    """This is the row to write next. `filled` counts the rows that have been written."""
    filled: jax.Array = roles.counter_field()

    @classmethod
    def create(cls, example: Transition, size: int) -> Self:
        """Returns an empty buffer for at least `size` steps on all the devices together.

        Its rows are a whole number of rollouts shaped like `example`, so that no write has to go round the end.
        """
        length = len(example.reward)
        rows = -(-size // (example.reward.size * shards.device_count())) * length
        steps = jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape[1:]), leaf.dtype), example)
        return cls(steps, jnp.int32(0), jnp.int32(0))

    def add(self, rollout: Transition) -> Self:
        """Returns the buffer with a rollout [time, envs, ...] written over its oldest rows."""
        rows, length = len(self.steps.reward), len(rollout.reward)

        def write(old: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new, self.cursor, 0, allow_negative_indices=False)

        steps = jax.tree.map(write, self.steps, rollout)
        return type(self)(steps, (self.cursor + length) % rows, jnp.minimum(self.filled + length, rows))

    def cut(self) -> Self:
        """Marks the newest row as the end of its episodes, so that no return runs on into the next."""
        return self.replace(steps=self.steps.replace(truncated=self.steps.truncated.at[self.cursor - 1].set(True)))

    def sample(
        self, key: jax.Array, size: int, n_steps: int, gamma: ArrayLike, cap: RewardCap | None = None
    ) -> ReplayMinibatch:
        """Draws this device's share of `size` steps, uniformly and with replacement. The observations are raw.

        Each is followed for up to `n_steps` steps, but not past the end of its episode or the newest row. A `cap`
        is applied to each reward now, so one that has since become common counts in full.
        """
        steps, (count, num_envs) = self.steps, self.steps.reward.shape
        row, env = jnp.divmod(jax.random.randint(key, (shards.share(size),), 0, self.filled * num_envs), num_envs)
        ahead = jnp.arange(n_steps)[:, None]
        rows = (row + ahead) % count
        stops = steps.terminated[rows, env] | steps.truncated[rows, env] | (rows == (self.cursor - 1) % count)
        taken = jnp.where(stops, ahead + 1, n_steps).min(axis=0) if n_steps > 1 else jnp.ones_like(row)
        last = (row + taken - 1) % count
        rewards = steps.reward[rows, env] if cap is None else cap(steps.reward[rows, env], steps.terminated[rows, env])
        return ReplayMinibatch(
            obs=jax.tree.map(lambda leaf: leaf[row, env], steps.obs),
            action=steps.action[row, env],
            reward=jnp.where(ahead < taken, jnp.power(gamma, ahead) * rewards, 0).sum(axis=0),
            discount=jnp.where(steps.terminated[last, env], 0, jnp.power(gamma, taken)),
            next_obs=jax.tree.map(lambda leaf: leaf[last, env], steps.next_obs),
        ).with_key(key)
