"""Carries out `env.frame_stack` and `env.action_repeat` for a Gymnasium env. Workers run this, so it needs no JAX."""

import collections
import copy
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from jaxrl.config.settings import WrapperSettings
from jaxrl.envs.adapters.gymnasium import conversion
from jaxrl.envs.nonfinite import Limits, Outcome
from jaxrl.envs.wrappers.repeating import Tally
from jaxrl.envs.wrappers.stacking import Stacking


class HostWrapper(gymnasium.Wrapper):
    """Holds each action for several of an env's steps, and stacks the observations at which the policy acts."""

    def __init__(self, env: gymnasium.Env, wrapping: WrapperSettings) -> None:
        super().__init__(env)
        self.stacking = Stacking.create(env.observation_space, wrapping.frame_stack)
        self.observation_space = self.stacking.space(env.observation_space)
        self._repeats, self._limits = wrapping.action_repeat, Limits.create(env.observation_space)
        self._frames: collections.deque[Any] = collections.deque(maxlen=wrapping.frame_stack)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        """Fills the stack with the episode's first observation."""
        result = self.env.reset(**arguments)
        self._frames.extend([self._nested(conversion.of_reset(self.stacking.layout, result))] * self.stacking.count)
        self.stacking.layout.warn_of_undeclared(result[0])
        return self.stacking.join(list(self._frames), np), result[1]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Holds the action, and returns the stack with the last step's flags and info."""
        if self._repeats == 1:
            outcome, info = self._one_step(action)
        else:
            tally = Tally()
            while tally.going and tally.steps < self._repeats:
                outcome, info = self._one_step(copy.copy(action))  # An env may change its action in place.
                tally = tally.add(outcome, self._limits, np)
            outcome = outcome._replace(reward=float(tally.reward))
        self._frames.append(outcome.obs)
        return self.stacking.join(list(self._frames), np), *outcome[1:], info

    def _one_step(self, action: Any) -> tuple[Outcome, Any]:
        step = conversion.of_step(self.stacking.layout, self.env.step(action))
        return Outcome(self._nested(step.obs), step.reward, step.terminated, step.truncated), step.info

    def _nested(self, arrays: conversion.Arrays) -> Any:
        layout = self.stacking.layout
        return layout.map(dict(zip(layout.parts, arrays, strict=True)).__getitem__)


def make_wrapped(make: Callable[[], gymnasium.Env], wrapping: WrapperSettings) -> HostWrapper:
    return HostWrapper(make(), wrapping)
