"""Collects a rollout, in the same way for every algorithm."""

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
"""A metric whose name starts with this holds an observed value outside its space. It is checked, and not logged."""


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
            memory = jnp.where(transition.done[:, None], 0, memory)
        return (after, memory), (transition, ended, timestep.metrics)

    keys = jax.random.split(key, (state.algo.rollout_steps, 2))
    (env_state, memory), (rollout, ended, env_metrics) = jax.lax.scan(one_step, (state.env_state, state.memory), keys)
    sums = {
        "train/episodes": rollout.done.sum(),
        "train/return_sum": ended.total_reward.sum(),
        "train/length_sum": ended.length.sum(dtype=jnp.float32),
        "env/nonfinite": (ended.nonfinite | ended.nonfinite_start).sum(),
    }
    means = prefixed("env/", {name: value.mean() for name, value in env_metrics.items()}, ["nonfinite"])
    strays = {STRAY + name: values.max() for name, values in ended.strays.items()}
    metrics = shards.device_sum(sums) | shards.device_mean(means) | shards.device_max(strays)
    return state.replace(env_state=env_state, memory=memory), rollout, metrics


def prefixed(prefix: str, metrics: Metrics, taken: Collection[str]) -> Metrics:
    """Returns the metrics under their names in the log. A name that the trainer has `taken` gets `own_` before it."""
    for name in metrics.keys() & taken:
        warnings.warn(f"the trainer logs {prefix}{name} itself, so yours is logged as {prefix}own_{name}", stacklevel=1)
    return {f"{prefix}own_{name}" if name in taken else f"{prefix}{name}": value for name, value in metrics.items()}
