"""Gymnasium envs in numbered slots, in this process. Worker processes run this too, so it needs no JAX."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.envs.adapters import readings
from jaxrl.envs.observations import Layout
from jaxrl.envs.soundness import Limits


class Instances:
    """Each method takes slot numbers and one value for each, and gives arrays with the slot axis first."""

    def __init__(self, make: Callable[[], gymnasium.Env], layout: Layout) -> None:
        self._make, self._layout = make, layout
        self._envs: dict[int, gymnasium.Env] = {}
        self._identities: set[int] = set()

    def reset(self, slots: list[int], seeds: np.ndarray) -> Any:
        """Resets the envs in these slots, and returns their observations. The first use of a slot makes its env."""
        for slot in slots:
            if slot not in self._envs:
                self._envs[slot] = self._another()
        starts = [self._start(self._envs[slot], int(seed)) for slot, seed in zip(slots, seeds, strict=True)]
        return readings.stacked(self._layout, starts)

    def step(self, slots: list[int], actions: np.ndarray) -> tuple[Any, ...]:
        """Returns the observations, the rewards, both end flags, and the first observations of any new episodes."""
        envs, layout = [self._envs[slot] for slot in slots], self._layout
        steps = [readings.of_step(layout, env.step(action)) for env, action in zip(envs, actions, strict=True)]
        observations, rewards, terminations, truncations = zip(*steps, strict=True)
        obs, reward = readings.stacked(layout, observations), readings.as_float32(rewards)
        terminated, truncated = np.array(terminations), np.array(truncations)
        going, ended = obs, np.flatnonzero(terminated | truncated | ~self._limits.allow(obs, reward))
        if len(ended):
            going = layout.map(lambda _, leaf: leaf.copy(), obs)
            starts = readings.stacked(layout, [readings.of_reset(layout, envs[index].reset()) for index in ended])
            for part in layout.parts:
                part.of(going)[ended] = part.of(starts)
        return obs, reward, terminated, truncated, going

    def close(self) -> None:
        self._identities.clear()
        while self._envs:
            self._envs.popitem()[1].close()

    @functools.cached_property
    def _limits(self) -> Limits:
        return Limits.create(next(iter(self._envs.values())).observation_space)

    def _another(self) -> gymnasium.Env:
        """Returns a new instance, which shares no env with an earlier one."""
        env = self._make()
        fix = "make a new env on each call, as `lambda: gymnasium.make(ID)` does and `lambda: env` does not"
        if id(env.unwrapped) in self._identities:
            raise ConfigError(
                "the env's function gives the same object more than once, so several instances of a run would step"
                f" one env: {fix}"
            )
        self._identities.add(id(env.unwrapped))
        first = next(iter(self._envs.values()), None)
        for name, held in vars(env.unwrapped).items():
            if first is not None and isinstance(held, gymnasium.Env) and held is vars(first.unwrapped).get(name):
                warnings.warn(
                    f"the env's instances hold the same object, another env, as `{name}`. If they step it, their"
                    f" episodes mix: {fix}",
                    stacklevel=1,
                )
        return env

    def _start(self, env: gymnasium.Env, seed: int) -> readings.Arrays:
        result = env.reset(seed=seed)
        arrays = readings.of_reset(self._layout, result)
        self._layout.warn_of_undeclared(result[0])
        return arrays
