"""Carries out `env.frame_stack` and `env.action_repeat` for a Gymnasium env. Workers run this, so it needs no JAX."""

import collections
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from jaxrl.config.settings import WrapperSettings
from jaxrl.envs.adapters.gymnasium import conversion
from jaxrl.envs.nonfinite import Limits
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
        """Sums the rewards up to the episode's end, or to a step that is not finite. The info is the last step's."""
        total = 0.0
        for left in reversed(range(self._repeats)):
            # An env may change its action in place, which must not reach the next repeat.
            result = self.env.step(action.copy() if left and isinstance(action, np.ndarray) else action)
            step = conversion.of_step(self.stacking.layout, result)
            total += step.reward
            if not left or step.terminated or step.truncated or not self._is_sound(step):
                break
        self._frames.append(self._nested(step.obs))
        return self.stacking.join(list(self._frames), np), total, step.terminated, step.truncated, step.info

    def _nested(self, arrays: conversion.Arrays) -> Any:
        layout = self.stacking.layout
        return layout.map(dict(zip(layout.parts, arrays, strict=True)).__getitem__)

    def _is_sound(self, step: conversion.Step) -> bool:
        obs = self._nested([array[None] for array in step.obs])
        return bool(self._limits.allow(obs, np.array([step.reward]))[0])


def make_wrapped(make: Callable[[], gymnasium.Env], wrapping: WrapperSettings) -> HostWrapper:
    return HostWrapper(make(), wrapping)
