"""Keeps the return of a Gymnasium env's episode in the task's own units. Workers import this, so it needs no JAX."""

import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from jaxrl.envs.adapters.gymnasium import conversion


class RawReturn:
    """Adds up the rewards as they are before any wrapper that normalises, clips or records them.

    Without such a wrapper it takes the rewards that the env gives, or the `info["episode"]["r"]` of its last step.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        """Puts a tap into the env's chain of wrappers, if that has one of those."""
        self.total = 0.0
        self._tap: _Tap | None = None
        if (wrapper := innermost(env, _marks())) is not None:
            wrapper.env = self._tap = _Tap(wrapper.env)

    def restart(self) -> None:
        """Call it after each reset."""
        self.total = 0.0
        if self._tap is not None:
            self._tap.total = 0.0

    def add(self, step: conversion.Step) -> float:
        """Takes in a step, and returns the episode's return so far."""
        if self._tap is not None:
            self.total = self._tap.total
        elif (step.terminated or step.truncated) and (stated := _stated(step.info)) is not None:
            self.total = stated
        else:
            self.total += step.reward
        return self.total


class _Tap(gymnasium.Wrapper):
    """Sums the rewards that pass through it. To the wrapper around it, it looks like the env inside."""

    total = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.total += conversion.reward(result[1])
        return result

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):  # A copy asks for these before it has an env.
            raise AttributeError(name)
        return getattr(self.env, name)


def innermost(env: Any, kinds: tuple[type, ...]) -> Any:
    """Returns the innermost wrapper of one of these kinds around an env or a vector env, or None."""
    found = None
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        found, env = env if isinstance(env, kinds) else found, env.env
    return found


def _marks() -> tuple[type[gymnasium.Wrapper], ...]:
    """Returns the wrappers below which a reward is the task's own. An env that has SB3's has imported it."""
    monitor = sys.modules.get("stable_baselines3.common.monitor")
    ours = wrappers.NormalizeReward, wrappers.ClipReward, wrappers.RecordEpisodeStatistics
    return (*ours, monitor.Monitor) if monitor else ours


def _stated(info: Any) -> float | None:
    episode = info.get("episode") if isinstance(info, Mapping) else None
    if not isinstance(episode, Mapping):
        return None
    value = np.asarray(episode.get("r"))
    return float(value.item()) if value.size == 1 and value.dtype.kind in "iuf" else None
