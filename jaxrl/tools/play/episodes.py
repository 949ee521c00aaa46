"""Plays the first episode of an evaluation, a step at a time."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.envs.actions import for_gymnasium
from jaxrl.envs.adapters.gymnasium import conversion
from jaxrl.envs.adapters.gymnasium.raw_return import RawReturn
from jaxrl.envs.batched import Batched, BatchState
from jaxrl.envs.nonfinite import Limits, Outcome, truncation
from jaxrl.envs.observations import Layout
from jaxrl.loop import evaluation


class Moment(NamedTuple):
    """The env's state and observation at the start of an episode, or after one of its steps."""

    state: Any
    obs: Any
    reward: float = 0.0
    last: bool = False
    nonfinite: bool = False


def in_jax(policy: Policy, envs: Batched, seed: int) -> Iterator[Moment]:
    """Plays one JAX env. The episode's last step resets the env, so the last moment repeats the state before it."""
    reset_key, step_key = _keys(seed)
    state, memory = jax.jit(type(envs).reset)(envs, reset_key), policy.first_memory(1)
    yield (moment := Moment(*_only((state.inner, state.obs))))
    for time in itertools.count():
        state, memory, timestep, ended = step(policy, envs, step_key, time, state, memory)
        inner, timestep, nonfinite = _only((state.inner, timestep, ended.nonfinite))
        last = bool(timestep.terminated | timestep.truncated)
        moment = Moment(moment.state if last else inner, timestep.obs, float(timestep.reward), last, bool(nonfinite))
        yield moment


def in_gymnasium(policy: Policy, env: gymnasium.Env, seed: int) -> Iterator[Moment]:
    """Plays a Gymnasium env. The env itself holds the state, so the moments have none."""
    layout, limits = Layout.from_space(env.observation_space), Limits.create(env.observation_space)
    raw_return = RawReturn(env)
    start = env.reset(seed=int(jax.random.bits(_keys(seed)[0], (1,), np.uint32)[0]))
    obs, memory = _only(conversion.stacked(layout, [conversion.of_reset(layout, start)])), None
    raw_return.restart()
    yield Moment(None, obs)
    while True:
        action, memory = policy.step(obs, memory)
        taken = conversion.of_step(layout, env.step(for_gymnasium(env.action_space, action)[()]))
        before, total = raw_return.total, raw_return.add(taken)
        after = _only(conversion.stacked(layout, [taken.obs]))
        finite = np.isfinite(total) and limits.allow(after, taken.reward)
        outcome = Outcome(after, total - before, taken.terminated, taken.truncated) if finite else truncation(obs)
        obs, last = outcome.obs, outcome.terminated or outcome.truncated
        yield Moment(None, obs, float(outcome.reward), last, not finite)


def _keys(seed: int) -> jax.Array:
    """Returns the two keys with which an evaluation of this seed resets and steps its envs."""
    return jax.random.split(evaluation.key_of(seed))


@jax.jit
def step(policy: Policy, envs: Batched, key: jax.Array, time: int, state: BatchState, memory: Any) -> Any:
    """Returns the next state and memory, the time step, and the episodes that ended."""
    action, memory = policy.step(state.obs, memory)
    state, timestep, ended = envs.step(jax.random.fold_in(key, time), state, action)
    return state, memory, timestep, ended


def _only(batch: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], batch)
