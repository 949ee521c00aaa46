"""The training step, and the loop of steps that the host runs at a time."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxrl.algorithms import shards
from jaxrl.algorithms.base import Metrics
from jaxrl.training.rollout import collect
from jaxrl.training.state import TrainState

T = TypeVar("T")

MAX_CHUNK = 256
"""The most iterations in one chunk."""


@jax.jit
def step(state: TrainState) -> tuple[TrainState, Metrics]:
    """One iteration: a rollout, then an update."""
    rollout_key, update_key = jax.random.split(shards.own(jax.random.fold_in(state.key, state.iteration)))
    state, rollout, metrics = collect(state, rollout_key)
    progress = jnp.minimum(state.iteration / state.total_iterations, 1).astype(jnp.float32)
    agent, losses = state.algo.update(state.agent, rollout, update_key, progress)
    metrics |= {f"train/{name}": value for name, value in ({"updates": jnp.int32(1)} | losses).items()}
    learned = jax.tree.leaves((agent.policy.params, agent.policy.obs_moments, losses))
    metrics["diverged"] = ~jnp.isfinite(jnp.concatenate([jnp.ravel(leaf) for leaf in learned])).all()
    return state.replace(agent=agent, iteration=state.iteration + 1), metrics


def repeat(iteration: Callable[[T], tuple[T, Metrics]], state: T, count: jax.Array) -> tuple[T, Metrics]:
    """Runs `count` iterations. Each metric is [MAX_CHUNK, ...], of which the first `count` are filled.

    The count is traced, so every length runs the same machine code. Scans of different lengths would each be compiled,
    and can differ in the last bit.
    """
    iteration = jax.jit(iteration)  # Traced once, for the metrics' shapes and for the loop.

    def one(index: jax.Array, carry: tuple[T, Metrics]) -> tuple[T, Metrics]:
        state, metrics = iteration(carry[0])
        return state, jax.tree.map(lambda log, value: log.at[index].set(value), carry[1], metrics)

    logs = jax.tree.map(lambda one: jnp.zeros((MAX_CHUNK, *one.shape), one.dtype), iteration.eval_shape(state)[1])
    return jax.lax.fori_loop(0, count, one, (state, logs))
