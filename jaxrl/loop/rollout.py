"""Collects a rollout, in the same way for every algorithm."""

import warnings
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.algorithms import contract
from jaxrl.algorithms.base import Metrics, Transition
from jaxrl.algorithms.parts import shards
from jaxrl.compiler import fusion
from jaxrl.configurable.tracing import explained
from jaxrl.envs import sharing
from jaxrl.envs.adapters.gymnasium import infos
from jaxrl.envs.base import TimeStep
from jaxrl.envs.batched import zero_unless
from jaxrl.loop.state import TrainState
from jaxrl.networks.memory import forgotten

STRAY = "stray/"
"""A metric whose name starts with this holds an observed value outside its space. It is checked, and not logged."""
INFO_MEANS, INFO_SUMS = f"env/{infos.TABLE}", f"episode/{infos.TABLE}_sum"
"""These metrics hold the numbers in a Gymnasium env's infos, which only the host can name."""


def collect(state: TrainState, key: jax.Array) -> tuple[TrainState, Transition, Metrics]:
    """Acts for `rollout_steps` steps. Returns the state after them, the steps [time, envs], and their metrics.

    The sums under `whole/` and `episode/` leave out the episodes that a step which was not finite ended.
    """

    envs = state.envs.replace(env=sharing.given(state.envs.env, state.env_shared))

    @fusion.rows(state.envs.num_envs)
    def one_step(carry: tuple[Any, Any], keys: jax.Array) -> tuple[Any, Any]:
        before, memory = carry
        acted = explained("the algorithm", state.algo, lambda algo: algo.act(state.agent, memory, before.obs, keys[0]))
        action, memory, extras = contract.items(acted, "act", "actions", "memory", "extras")
        after, timestep, ended = envs.step(keys[1], before, state.agent.policy.to_env(action))
        transition = Transition(
            before.obs, action, extras, timestep.reward, timestep.obs, timestep.terminated, timestep.truncated
        )
        if memory is not None:
            memory = forgotten(transition.done, memory)
        return (after, memory), (transition, ended)

    keys = jax.random.split(key, (state.algo.rollout_steps, 2))
    (env_state, memory), (rollout, ended) = jax.lax.scan(one_step, (state.env_state, state.memory), keys)
    if state.env_shared is not None:
        finals = zero_unless(~ended.nonfinite, ended.last_metrics)
        steps = TimeStep(None, rollout.reward, rollout.terminated, rollout.truncated, finals)
        steps = jax.tree.map(lambda leaf: shards.gathered(leaf.swapaxes(0, 1)).swapaxes(0, 1), steps)
        state = state.replace(env_shared=sharing.following(state.envs.env, state.env_shared, steps))
    whole = ended.counts & ~ended.nonfinite
    finals = {episode_sum(name): last.sum((0, 1)) for name, last in zero_unless(whole, ended.last_metrics).items()}
    sums = finals | {
        "train/episodes": ended.counts.sum(),
        "train/return_sum": ended.total_reward.sum(),
        "train/length_sum": ended.length.sum(dtype=jnp.float32),
        "whole/episodes": whole.sum(),
        "whole/return_sum": ended.total_reward.sum(where=whole),
        "episode/terminated_sum": rollout.terminated.sum(),
        "env/nonfinite": (ended.nonfinite | ended.nonfinite_start).sum(),
    }
    finite_steps = jnp.maximum((~ended.nonfinite).sum(), 1)
    means = {name: values.sum((0, 1)) / finite_steps for name, values in ended.metrics.items()}
    means = prefixed("env/", means, ["nonfinite"])
    strays = {STRAY + name: values.max() for name, values in ended.strays.items()}
    metrics = shards.device_sum(sums) | shards.device_mean(means) | shards.device_max(strays)
    rollout = rollout if ended.skipped is None else jax.vmap(_without_skipped)(rollout, ended.skipped)
    return state.replace(env_state=env_state, memory=memory), rollout, metrics


def _without_skipped(steps: Transition, skipped: jax.Array) -> Transition:
    """Puts another env's step of the same moment in the place of each that was skipped, as an episode of one step.

    Which env that is does not depend on how its step came out, so the copy is an unbiased sample.
    """
    count = len(skipped)
    later = jax.lax.cummin(jnp.where(jnp.tile(skipped, 2), 2 * count, jnp.arange(2 * count)), reverse=True)
    steps = jax.tree.map(lambda leaf: leaf[later[:count] % count] if leaf.shape[:1] == (count,) else leaf, steps)
    return steps.replace(truncated=steps.truncated | (skipped & ~steps.terminated))


def episode_sum(name: str) -> str:
    """Returns the name for the sum of an env's metric over the last steps of episodes."""
    return "episode/own_terminated_sum" if name == "terminated" else f"episode/{name}_sum"


def prefixed(prefix: str, metrics: Metrics, taken: Collection[str]) -> Metrics:
    """Returns the metrics under their names in the log. A name that the trainer has `taken` gets `own_` before it."""
    for name in metrics.keys() & taken:
        warnings.warn(f"the trainer logs {prefix}{name} itself, so yours is logged as {prefix}own_{name}", stacklevel=1)
    return {f"{prefix}own_{name}" if name in taken else f"{prefix}{name}": value for name, value in metrics.items()}
