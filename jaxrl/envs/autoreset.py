"""Makes a batched, auto-resetting env of any pure one."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.envs.base import Env, TimeStep

BLOWN_UP = 1e10
"""An observation or reward this large counts as not finite, as in C MuJoCo: squares of such values soon overflow."""


class BatchState(struct.PyTreeNode):
    """Envs in mid-episode. Every leaf has the env axis first."""

    inner: Any
    obs: jax.Array
    episode_return: jax.Array
    episode_length: jax.Array


class Episodes(struct.PyTreeNode):
    """For each env, the episode that a step ended; zeros where it ended none."""

    total_reward: jax.Array
    length: jax.Array
    nonfinite: jax.Array


class AutoReset(struct.PyTreeNode):
    """`num_envs` instances of an env. Each starts afresh, from a new random state, when its episode ends."""

    env: Env
    num_envs: int = struct.field(pytree_node=False)

    def reset(self, key: jax.Array) -> BatchState:
        inner, obs = jax.vmap(self.env.reset)(jax.random.split(key, self.num_envs))
        zeros = jnp.zeros(self.num_envs, jnp.float32)
        return BatchState(strongly_typed(inner), obs.astype(jnp.float32), zeros, zeros.astype(jnp.int32))

    def step(self, key: jax.Array, state: BatchState, action: jax.Array) -> tuple[BatchState, TimeStep, Episodes]:
        """Steps every env. Where an episode ends, the time step keeps its last observation and the state is new.

        A step whose observation or reward is not finite is replaced by a truncation on the spot with no reward. As a
        termination it would teach the policy to seek or avoid the fault.
        """
        step_key, reset_key = jax.random.split(key)
        inner, timestep = jax.vmap(self.env.step)(jax.random.split(step_key, self.num_envs), state.inner, action)
        sound = (jnp.abs(timestep.obs) < BLOWN_UP).reshape(self.num_envs, -1).all(axis=1)
        sound &= jnp.abs(timestep.reward) < BLOWN_UP
        timestep = TimeStep(
            obs=_where(sound, timestep.obs, state.obs),
            reward=jnp.where(sound, timestep.reward, 0).astype(jnp.float32),
            terminated=jnp.logical_and(timestep.terminated, sound),
            truncated=jnp.logical_or(timestep.truncated, ~sound),
            metrics={name: jnp.where(sound, value, 0) for name, value in timestep.metrics.items()},
        )
        done = timestep.terminated | timestep.truncated
        going = BatchState(inner, timestep.obs, state.episode_return + timestep.reward, state.episode_length + 1)
        ended = Episodes(jnp.where(done, going.episode_return, 0), jnp.where(done, going.episode_length, 0), ~sound)
        return _where(done, self.reset(reset_key), going), timestep, ended


def strongly_typed(tree: Any) -> Any:
    """Makes every leaf an array of a definite type. A weak type that turns strong in a loop costs a second compile."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def _where(mask: jax.Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), chosen, otherwise)
