"""Defines the state of one member's training, and the names under which checkpoints store it."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.algorithms import contract
from jaxrl.algorithms.base import Algorithm, Spec
from jaxrl.algorithms.parts import capping, roles, shards
from jaxrl.configurable.streams import stream_key
from jaxrl.configurable.tracing import explained
from jaxrl.envs import sharing
from jaxrl.envs.batched import Batched, BatchState, strongly_typed


class TrainState(struct.PyTreeNode):
    """Holds all the state of one member's training, as a pytree of plain, strongly typed arrays.

    The algorithm and the env are part of it, so their traced settings are data: a new rate reuses the compiled step.
    """

    algo: Algorithm
    envs: Batched
    agent: Any
    memory: Any = roles.per_env_field(0)
    env_state: BatchState = roles.per_env_field(0)
    key_data: jax.Array  # type: ignore[misc]
    iteration: jax.Array = roles.counter_field()
    """Env steps are worked out from this on the host. Counted here, they would wrap an int32."""
    total_iterations: jax.Array = roles.counter_field()
    env_shared: Any = None

    @property
    def key(self) -> jax.Array:
        return jax.random.wrap_key_data(self.key_data, impl="threefry2x32")


@jax.jit
def init(algo: Algorithm, envs: Batched, total_iterations: int | jax.Array, key: jax.Array) -> TrainState:
    agent_key, env_key, loop_key = jax.random.split(key, 3)
    algo, envs = strongly_typed((algo, envs))
    spec = Spec.of(envs.env, envs.num_envs)
    agent = contract.first_state(explained("the algorithm", algo, lambda algo: algo.init(agent_key, spec)))
    agent = strongly_typed(agent if algo.cap_outliers else capping.without_caps(agent))
    return TrainState(
        algo=algo,
        envs=envs,
        agent=agent,
        memory=agent.policy.first_memory(envs.num_envs),
        env_state=envs.reset(shards.device_key(env_key)),
        key_data=jax.random.bits(loop_key, (2,), jnp.uint32),
        iteration=jnp.int32(0),
        total_iterations=jnp.asarray(total_iterations, jnp.int32),
        env_shared=sharing.first(envs.env),
    )


def restart(state: TrainState) -> TrainState:
    """Begins new episodes, with new seeds. A checkpoint cannot hold the state of an env on the host."""
    key = stream_key(state.key, "restart")
    env_state = state.envs.reset(shards.device_key(jax.random.fold_in(key, state.iteration)))
    memory = jax.tree.map(jnp.zeros_like, state.memory)
    return state.replace(env_state=env_state, memory=memory, agent=state.algo.state_after_restart(state.agent))


def named(tree: Any) -> dict[str, Any]:
    """Returns the leaves by their paths, such as `agent.replay.cursor`. Checkpoints store them under these names."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def stored(state: TrainState) -> dict[str, Any]:
    """Returns the leaves that a checkpoint holds: all but the empty ones and those that follow from the settings."""
    leaves = named(state.replace(algo=None, envs=None, total_iterations=None))
    return {name: leaf for name, leaf in leaves.items() if leaf.size}
