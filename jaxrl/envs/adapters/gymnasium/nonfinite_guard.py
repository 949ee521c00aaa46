"""Ends a Gymnasium env's episode at a step that is not finite, for a trainer other than ours."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.envs.nonfinite import Limits, truncation
from jaxrl.envs.observations import Layout


def guarded(make: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    """Makes an env, and guards it unless its observations are of a kind that we cannot check, such as text."""
    env = make()
    try:
        return _Guarded(env)
    except ConfigError:
        return env


class _Guarded(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Replaces a step that is not finite, as training does."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._layout, self._limits = Layout.from_space(self.observation_space), Limits.create(self.observation_space)
        self._last: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._last = copy.deepcopy(obs)  # An env may write the next one into the same array.
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        arrays = self._layout.map(lambda part, leaf: np.reshape(leaf, part.shape), obs)
        if not self._limits.allow(arrays, np.asarray(reward).reshape(())):
            return *truncation(self._last), {"nonfinite": True}
        self._last = copy.deepcopy(obs)
        return obs, reward, terminated, truncated, info
