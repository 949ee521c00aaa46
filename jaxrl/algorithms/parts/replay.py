"""A replay buffer on the device, written in place."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from jaxrl.algorithms.base import Transition
from jaxrl.algorithms.parts import roles


class Sample(struct.PyTreeNode):
    """A batch of n-step transitions. The value of the first step is `reward + discount × V(next_obs)`."""

    obs: Any
    action: jax.Array
    reward: jax.Array
    discount: jax.Array
    next_obs: Any


class Replay(struct.PyTreeNode):
    """A ring of rows, each with one step of every env. No `cond` or `where` may take it: either would copy it whole."""

    steps: Transition = roles.per_env(1)
    """Every leaf is [rows, envs, ...]."""
    cursor: jax.Array = roles.counter()
    """The row to write next."""
    filled: jax.Array = roles.counter()

    @classmethod
    def create(cls, example: Transition, size: int) -> Self:
        """Holds at least `size` steps, in whole rollouts like `example`, so that no write goes round the end."""
        length = len(example.reward)
        rows = -(-size // example.reward.size) * length
        steps = jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape[1:]), leaf.dtype), example)
        return cls(steps, jnp.int32(0), jnp.int32(0))

    def add(self, rollout: Transition) -> Self:
        rows, length = len(self.steps.reward), len(rollout.reward)

        def write(old: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new, self.cursor, 0, allow_negative_indices=False)

        steps = jax.tree.map(write, self.steps, rollout)
        return type(self)(steps, (self.cursor + length) % rows, jnp.minimum(self.filled + length, rows))

    def cut(self) -> Self:
        """Marks the newest row as the end of its episodes, so that no return runs on into the next."""
        return self.replace(steps=self.steps.replace(truncated=self.steps.truncated.at[self.cursor - 1].set(True)))

    def sample(self, key: jax.Array, size: int, n_steps: int, gamma: ArrayLike) -> Sample:
        """`size` uniform draws, with replacement."""
        num_envs = self.steps.reward.shape[1]
        row, env = jnp.divmod(jax.random.randint(key, (size,), 0, self.filled * num_envs), num_envs)
        return self.read(row, env, n_steps, gamma)

    def read(self, row: jax.Array, env: jax.Array, n_steps: int, gamma: ArrayLike) -> Sample:
        """Follows each env for up to n steps, but not past the end of its episode or the newest row.

        R = Σ_{k<m} γᵏ r_k over the m steps taken, and the discount is γᵐ, or 0 after a termination.
        """
        steps, count = self.steps, len(self.steps.reward)
        ahead = jnp.arange(n_steps)[:, None]
        rows = (row + ahead) % count
        stops = steps.terminated[rows, env] | steps.truncated[rows, env] | (rows == (self.cursor - 1) % count)
        taken = jnp.where(stops, ahead + 1, n_steps).min(axis=0) if n_steps > 1 else jnp.ones_like(row)
        last = (row + taken - 1) % count
        return Sample(
            obs=jax.tree.map(lambda leaf: leaf[row, env], steps.obs),
            action=steps.action[row, env],
            reward=jnp.where(ahead < taken, jnp.power(gamma, ahead) * steps.reward[rows, env], 0).sum(axis=0),
            discount=jnp.where(steps.terminated[last, env], 0, jnp.power(gamma, taken)),
            next_obs=jax.tree.map(lambda leaf: leaf[last, env], steps.next_obs),
        )
