"""The training step, and the loop of steps that the host runs at a time."""

import jax
import jax.numpy as jnp

from jaxrl.algorithms.base import Metrics
from jaxrl.training.rollout import collect
from jaxrl.training.state import TrainState

MAX_CHUNK = 256
"""The most iterations in one chunk."""


@jax.jit
def step(state: TrainState) -> tuple[TrainState, Metrics]:
    """One iteration: a rollout, then an update."""
    key = jax.random.fold_in(jax.random.wrap_key_data(state.key_data, impl="threefry2x32"), state.iteration)
    rollout_key, update_key = jax.random.split(key)
    state, rollout, metrics = collect(state, rollout_key)
    progress = jnp.minimum(state.iteration / state.total_iterations, 1).astype(jnp.float32)
    agent, losses = state.algo.update(state.agent, rollout, update_key, progress)
    metrics |= {f"train/{name}": value for name, value in losses.items()}
    learned = jax.tree.leaves((agent.policy.params, agent.policy.obs_moments, losses))
    metrics["diverged"] = ~jnp.isfinite(jnp.concatenate([jnp.ravel(leaf) for leaf in learned])).all()
    return state.replace(agent=agent, iteration=state.iteration + 1), metrics


def chunk(state: TrainState, count: jax.Array) -> tuple[TrainState, Metrics]:
    """Runs `count` iterations. Each metric is [MAX_CHUNK], of which the first `count` are filled.

    The count is traced, so every length runs the same machine code. Scans of different lengths would each be compiled,
    and can differ in the last bit.
    """

    def one(index: jax.Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
        state, metrics = step(carry[0])
        return state, jax.tree.map(lambda log, value: log.at[index].set(value), carry[1], metrics)

    logs = jax.tree.map(lambda metric: jnp.zeros(MAX_CHUNK, metric.dtype), step.eval_shape(state)[1])
    return jax.lax.fori_loop(0, count, one, (state, logs))
