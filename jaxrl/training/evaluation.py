"""Scores a policy."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.algorithms.policy import Policy
from jaxrl.envs.batched import Batched

MAX_EPISODE_STEPS = 100_000
"""An episode is scored as it stands after this many steps, so that an env with no time limit cannot hang a run."""
MEMBERS = "members"


def key_of(seed: Any) -> jax.Array:
    """The key of a member's evaluations. Training takes the seed's first splits, and those equal its first folds."""
    return jax.random.fold_in(jax.random.key(seed), 2**31 - 1)


def evaluate(policy: Policy, envs: Batched, key: jax.Array, among_members: bool = False) -> jax.Array:
    """The return of one deterministic episode in each env. Later episodes do not count: short ones would weigh more.

    With `among_members` it is under a `vmap` over MEMBERS, whose members stop together, as calls to the host require.
    """
    reset_key, step_key = jax.random.split(key)

    def one_step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        playing, returns, state, time, memory = carry
        action, memory = policy.step(state.obs, memory)
        state, timestep, _ = envs.step(jax.random.fold_in(step_key, time), state, action)
        returns += jnp.where(playing, timestep.reward, 0)
        return playing & ~(timestep.terminated | timestep.truncated), returns, state, time + 1, memory

    def unfinished(carry: tuple[Any, ...]) -> jax.Array:
        playing = carry[0].sum()
        return ((jax.lax.psum(playing, MEMBERS) if among_members else playing) > 0) & (carry[3] < MAX_EPISODE_STEPS)

    start = (jnp.ones(envs.num_envs, bool), jnp.zeros(envs.num_envs, jnp.float32), envs.reset(reset_key), 0)
    return jax.lax.while_loop(unfinished, one_step, (*start, policy.first_memory(envs.num_envs)))[1]
