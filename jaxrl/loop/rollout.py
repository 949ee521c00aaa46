"""The one rollout that every algorithm uses."""

import warnings
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.algorithms import contract
from jaxrl.algorithms.base import Metrics, Transition
from jaxrl.algorithms.parts import shards
from jaxrl.configurable.tracing import explained
from jaxrl.loop.state import TrainState

STRAY = "stray/"
"""Starts the names of the metrics that hold an observed value outside its space. They are checked, and not logged."""


def collect(state: TrainState, key: jax.Array) -> tuple[TrainState, Transition, Metrics]:
    """Acts for `rollout_steps` steps. Returns the state after them, the steps [time, envs], and their metrics."""

    def one_step(carry: tuple[Any, Any], keys: jax.Array) -> tuple[Any, Any]:
        before, memory = carry
        acted = explained("the algorithm", state.algo, lambda algo: algo.act(state.agent, memory, before.obs, keys[0]))
        action, memory, extras = contract.items(acted, "act", "actions", "memory", "extras")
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
        "env/nonfinite": (ended.nonfinite | ended.nonfinite_start).sum(),
    }
    means = prefixed("env/", {name: value.mean() for name, value in env_metrics.items()}, ["nonfinite"])
    strays = {STRAY + name: values.max() for name, values in ended.strays.items()}
    metrics = shards.total(sums) | shards.mean(means) | shards.most(strays)
    return state.replace(env_state=env_state, memory=memory), rollout, metrics


def prefixed(prefix: str, metrics: Metrics, taken: Collection[str]) -> Metrics:
    """The metrics by their names in the log. One whose name the trainer has `taken` for its own gets another."""
    for name in metrics.keys() & taken:
        warnings.warn(f"the trainer logs {prefix}{name} itself, so yours is logged as {prefix}own_{name}", stacklevel=1)
    return {f"{prefix}own_{name}" if name in taken else f"{prefix}{name}": value for name, value in metrics.items()}
