"""Gymnasium envs in numbered slots, in this process. Worker processes run this too, so it needs no JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from jaxrl.envs.observations import BLOWN_UP, Layout, Part


class Instances:
    """Each method takes slot numbers and one value for each, and gives arrays with the slot axis first."""

    def __init__(self, make: Callable[[], gymnasium.Env], layout: Layout) -> None:
        self._make, self._layout = make, layout
        self._envs: dict[int, gymnasium.Env] = {}

    def reset(self, slots: list[int], seeds: np.ndarray) -> Any:
        """The first observations. A slot's first use makes its env."""
        self._envs |= {slot: self._make() for slot in slots if slot not in self._envs}
        return self._stacked(
            [self._envs[slot].reset(seed=int(seed))[0] for slot, seed in zip(slots, seeds, strict=True)]
        )

    def step(self, slots: list[int], actions: np.ndarray) -> tuple[Any, ...]:
        """The observations, rewards, both end flags, and the observations to go on from."""
        envs = [self._envs[slot] for slot in slots]
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        observations, rewards, terminations, truncations, _ = zip(*steps, strict=True)
        obs, reward = self._stacked(observations), _array(rewards, "float32").reshape(len(envs))
        terminated, truncated = (_array(flags, "bool").reshape(len(envs)) for flags in (terminations, truncations))
        sound = np.abs(reward) < BLOWN_UP
        for part in self._layout.parts:
            if part.dtype == "float32":
                sound &= (np.abs(part.of(obs)) < BLOWN_UP).reshape(len(envs), -1).all(axis=1)
        going, ended = obs, np.flatnonzero(terminated | truncated | ~sound)
        if len(ended):
            going = self._layout.map(lambda _, leaf: leaf.copy(), obs)
            starts = self._stacked([envs[index].reset()[0] for index in ended])
            for part in self._layout.parts:
                part.of(going)[ended] = part.of(starts)
        return obs, reward, terminated, truncated, going

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()

    def _stacked(self, observations: Sequence[Any]) -> Any:
        def stack(part: Part, *leaves: Any) -> np.ndarray:
            array = _array(leaves, part.dtype)
            if array.shape[1:] != part.shape:
                raise ValueError(f"the env gave {part.name} of shape {array.shape[1:]}, and its space has {part.shape}")
            return array

        return self._layout.map(stack, *observations)


def _array(values: Sequence[Any], dtype: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(values, dtype)
