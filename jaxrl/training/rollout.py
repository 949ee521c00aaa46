"""The one rollout that every algorithm uses."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.algorithms import shards
from jaxrl.algorithms.base import Metrics, Transition
from jaxrl.training.state import TrainState


def collect(state: TrainState, key: jax.Array) -> tuple[TrainState, Transition, Metrics]:
    """Acts for `rollout_steps` steps. Returns the state after them, the steps [time, envs], and their metrics."""

    def one_step(carry: tuple[Any, Any], keys: jax.Array) -> tuple[Any, Any]:
        before, memory = carry
        action, memory, extras = state.algo.act(state.agent, memory, before.obs, keys[0])
        after, timestep, ended = state.envs.step(keys[1], before, state.agent.policy.to_env(action))
        transition = Transition(
            before.obs, action, extras, timestep.reward, timestep.obs, timestep.terminated, timestep.truncated
        )
        if memory is not None:
            memory = jnp.where((timestep.terminated | timestep.truncated)[:, None], 0, memory)
        return (after, memory), (transition, ended, timestep.metrics)

    keys = jax.random.split(key, (state.algo.rollout_steps, 2))
    (env_state, memory), (rollout, ended, env_metrics) = jax.lax.scan(one_step, (state.env_state, state.memory), keys)
    sums = {
        "train/episodes": jnp.sum(rollout.terminated | rollout.truncated),
        "train/return_sum": ended.total_reward.sum(),
        "train/length_sum": ended.length.sum(dtype=jnp.float32),
        "env/nonfinite": ended.nonfinite.sum(),
    }
    metrics = shards.total(sums) | shards.mean({f"env/{name}": value.mean() for name, value in env_metrics.items()})
    return state.replace(env_state=env_state, memory=memory), rollout, metrics
