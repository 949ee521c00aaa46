"""All the state of one member's training, in one pytree."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.algorithms.base import Algorithm, Spec
from jaxrl.envs.batched import Batched, BatchState, strongly_typed


class TrainState(struct.PyTreeNode):
    """Every leaf is a plain, strongly typed array.

    The algorithm and the env are part of it, so their traced settings are data: a new rate reuses the compiled step.
    """

    algo: Algorithm
    envs: Batched
    agent: Any
    memory: Any
    env_state: BatchState
    key_data: jax.Array
    iteration: jax.Array
    """Env steps are worked out from this on the host. Counted here, they would wrap an int32."""
    total_iterations: jax.Array


@jax.jit
def init(algo: Algorithm, envs: Batched, total_iterations: int | jax.Array, key: jax.Array) -> TrainState:
    agent_key, env_key, loop_key = jax.random.split(key, 3)
    algo, envs = strongly_typed((algo, envs))
    spec = Spec(envs.env.observation_space, envs.env.action_space, envs.num_envs)
    return TrainState(
        algo=algo,
        envs=envs,
        agent=strongly_typed(algo.init(agent_key, spec)),
        memory=None,
        env_state=envs.reset(env_key),
        key_data=jax.random.bits(loop_key, (2,), jnp.uint32),
        iteration=jnp.int32(0),
        total_iterations=jnp.asarray(total_iterations, jnp.int32),
    )
