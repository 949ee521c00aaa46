"""Finds a vector env's rewards as they are before any wrapper that normalises or clips them."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from jaxrl.envs.adapters.gymnasium.raw_return import innermost

_OF_ONE = wrappers.NormalizeReward, wrappers.ClipReward
_OF_ALL = wrappers.vector.NormalizeReward, wrappers.vector.ClipReward


class _Tap:
    """Keeps the latest reward that passed through a wrapper."""

    env: Any
    reward: Any = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.reward = np.array(result[1])  # A wrapper may write over it.
        return result


class _TapOfOne(_Tap, gymnasium.Wrapper):
    pass


class _TapOfAll(_Tap, VectorWrapper):
    pass


def reader(envs: VectorEnv) -> Callable[[np.ndarray, Mapping[str, Any]], Any]:
    """Returns a function from the latest step's rewards and info to the raw rewards. It taps the chain of wrappers."""
    inner = envs.unwrapped
    own = [_tap(one, _OF_ONE, _TapOfOne) for one in inner.envs] if isinstance(inner, SyncVectorEnv) else []
    whole = _tap(envs, _OF_ALL, _TapOfAll)
    if isinstance(inner, AsyncVectorEnv):
        _warn_if_hidden(inner.call("__str__")[0])

    def raw(rewards: np.ndarray, info: Mapping[str, Any]) -> Any:
        rewards = whole.reward if whole else rewards
        if any(own):
            return [tap.reward if tap else reward for tap, reward in zip(own, rewards, strict=True)]
        return info.get("reward", rewards) if type(inner).__name__.endswith("EnvPool") else rewards

    return raw


def _tap(env: Any, marks: tuple[type, ...], kind: Any) -> Any:
    """Returns the tap inside the innermost of these wrappers, or None if the env has none of them."""
    if (wrapper := innermost(env, marks)) is None:
        return None
    if not isinstance(wrapper.env, kind):
        wrapper.env = kind(wrapper.env)
    return wrapper.env


def _warn_if_hidden(chain: str) -> None:
    """`chain` names an instance's wrappers, the outermost first. No tap reaches into another process."""
    if any(mark.__name__ in chain.rpartition("RecordEpisodeStatistics")[2] for mark in _OF_ONE):
        warnings.warn(
            "this vector env's returns are of clipped or normalised rewards: for the task's own, put each instance in"
            " RecordEpisodeStatistics before those wrappers",
            stacklevel=1,
        )
