"""Plays the first episode of an evaluation, a step at a time."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.envs.batched import Batched, BatchState
from jaxrl.envs.observations import BLOWN_UP
from jaxrl.training.evaluation import key_of


class Moment(NamedTuple):
    """The start of an episode, or what a step led to."""

    state: Any
    obs: Any
    reward: float = 0.0
    last: bool = False


def in_jax(policy: Policy, envs: Batched, seed: int) -> Iterator[Moment]:
    """`envs` is a batch of one. Its last step resets it, so the last moment has the state of the one before."""
    reset_key, step_key = _keys(seed)
    state, memory = jax.jit(type(envs).reset)(envs, reset_key), policy.first_memory(1)
    yield (moment := Moment(*_only((state.inner, state.obs))))
    for time in itertools.count():
        state, memory, timestep = _step(policy, envs, step_key, time, state, memory)
        inner, timestep = _only((state.inner, timestep))
        last = bool(timestep.terminated | timestep.truncated)
        yield (moment := Moment(moment.state if last else inner, timestep.obs, float(timestep.reward), last))


def in_gymnasium(policy: Policy, env: gymnasium.Env, seed: int) -> Iterator[Moment]:
    """The env itself holds the state."""
    obs, memory = env.reset(seed=int(jax.random.bits(_keys(seed)[0], (1,), np.uint32)[0]))[0], None
    yield Moment(None, obs)
    while True:
        action, memory = policy.step(obs, memory)
        after, reward, terminated, truncated, _ = env.step(np.array(action, env.action_space.dtype)[()])
        sound = all(np.all(np.abs(leaf) < np.float32(BLOWN_UP)) for leaf in jax.tree.leaves((after, reward)))
        obs, reward = (after, np.asarray(reward).item()) if sound else (obs, 0.0)
        yield Moment(None, obs, float(reward), bool(terminated or truncated or not sound))


def _keys(seed: int) -> jax.Array:
    """An evaluation's, to reset and to step with."""
    return jax.random.split(key_of(seed))


@jax.jit
def _step(policy: Policy, envs: Batched, key: jax.Array, time: int, state: BatchState, memory: Any) -> Any:
    action, memory = policy.step(state.obs, memory)
    state, timestep, _ = envs.step(jax.random.fold_in(key, time), state, action)
    return state, memory, timestep


def _only(batch: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], batch)
