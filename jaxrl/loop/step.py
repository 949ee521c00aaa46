"""The training step, and the loop of steps that the host runs at a time."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxrl.algorithms import contract
from jaxrl.algorithms.base import Metrics
from jaxrl.algorithms.parts import capping, shards
from jaxrl.algorithms.schedules.counting import metrics_of_schedule
from jaxrl.compiler import fusion
from jaxrl.configurable.tracing import explained
from jaxrl.loop.rollout import INFO_MEANS, INFO_SUMS, STRAY, collect, prefixed
from jaxrl.loop.state import TrainState

T = TypeVar("T")

MAX_CHUNK = 256
"""A chunk has at most this many iterations."""
_LOSSES = ("loss", "policy_loss", "value_loss", "actor_loss", "critic_loss")
"""A run has diverged when one of these is not finite. Any other metric is a diagnostic, and may be NaN."""
_TRAINERS_OWN = ("episodes", "episode_length", "length_sum", "return", "return_sum", "capped_obs", "capped_rewards")


@jax.jit
def step(state: TrainState) -> tuple[TrainState, Metrics]:
    """Runs one iteration: a rollout, and then an update."""
    state, metrics = fused_step(state)
    return state, {
        name: value for name, value in metrics.items() if not name.startswith((STRAY, INFO_MEANS, INFO_SUMS))
    }


@jax.jit
def watched_step(state: TrainState) -> tuple[TrainState, Metrics]:
    """Runs `step`, and also returns the metrics by which a run checks its env, and a Gymnasium env's infos."""
    rollout_key, update_key = jax.random.split(shards.device_key(jax.random.fold_in(state.key, state.iteration)))
    state, rollout, metrics = collect(state, rollout_key)
    batch_size = state.algo.sizes_of_update().batch_size // shards.device_count()
    progress = jnp.minimum(state.iteration / state.total_iterations, 1).astype(jnp.float32)
    with fusion.rows(batch_size, rollout.reward.size):
        result = explained(
            "the algorithm", state.algo, lambda algo: algo.update(state.agent, rollout, update_key, progress)
        )
    agent, given = contract.items(result, "update", "state", "metrics")
    contract.check_next_state(state.agent, agent)
    given = {"updates": jnp.int32(1)} | metrics_of_schedule(state.algo.lr, agent) | contract.scalars(given)
    metrics |= prefixed("train/", given, _TRAINERS_OWN)
    metrics |= prefixed("train/", capping.counted(state.agent, agent), ())
    losses = [jnp.where(given["updates"] > 0, given[name], 0) for name in _LOSSES if name in given]
    learned = jax.tree.leaves((agent.policy.params, agent.policy.obs_moments, losses))
    metrics["diverged"] = ~jnp.isfinite(jnp.concatenate([jnp.ravel(leaf) for leaf in learned])).all()
    return state.replace(agent=agent, iteration=state.iteration + 1), metrics


fused_step = jax.jit(fusion.fused(watched_step))
"""Runs `watched_step`, on a CPU with kernels for the code that treats each env or each sample by itself."""


def repeat(iteration: Callable[[T], tuple[T, Metrics]], state: T, count: jax.Array) -> tuple[T, Metrics]:
    """Runs `count` iterations. Each metric is [MAX_CHUNK, ...], of which the first `count` are filled.

    The count is traced, so every length runs the same machine code. Scans of different lengths would each be compiled,
    and can differ in the last bit.
    """
    iteration = jax.jit(iteration)  # This lets one trace serve both for the metrics' shapes and for the loop.

    def one(index: jax.Array, carry: tuple[T, Metrics]) -> tuple[T, Metrics]:
        state, metrics = iteration(carry[0])
        return state, jax.tree.map(lambda log, value: log.at[index].set(value), carry[1], metrics)

    logs = jax.tree.map(lambda one: jnp.zeros((MAX_CHUNK, *one.shape), one.dtype), iteration.eval_shape(state)[1])
    return jax.lax.fori_loop(0, count, one, (state, logs))
