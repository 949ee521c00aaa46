"""The rule for a step that is not finite. It works on NumPy's arrays and JAX's, and imports no JAX.

A step is not finite if its reward, or an entry of its observation, is NaN or as large as its `Limits`. Such a step ends
its episode, and `truncation` takes its place.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from jaxrl.envs.observations import Layout, Part

BLOWN_UP = 1e10
"""A value this large is taken for a simulation that has blown up, as in C MuJoCo, unless its space allows it."""
LARGEST = 1e15
"""No observation or reward may be this large, since a sum of such squares would overflow float32."""


class Outcome(NamedTuple):
    """What a step gave, for one env or for a batch."""

    obs: Any
    reward: Any
    terminated: Any
    truncated: Any


def truncation(obs_before: Any) -> Outcome:
    """Returns what replaces a step that is not finite: the episode is cut where it stood, and earns nothing.

    A termination would teach the policy to seek or avoid the fault.
    """
    return Outcome(obs_before, 0.0, False, True)


@dataclasses.dataclass(frozen=True)
class Limits:
    """The sizes from which a reward, or an entry of an observation, counts as not finite."""

    reward: float
    obs: dict[Part, Any]

    @classmethod
    def create(cls, space: spaces.Space, our_physics: bool = False) -> Self:
        """Makes the limits for a space. A task on `our_physics` declares no bounds, yet has blown up at BLOWN_UP."""

        def limit(box: Any) -> Any:
            if our_physics or not isinstance(box, spaces.Box):
                return BLOWN_UP
            reach = np.abs(np.array([box.low, box.high], np.float64)).max(axis=0)
            return np.where(reach < BLOWN_UP, np.float32(BLOWN_UP), np.float32(LARGEST))

        floats = [part for part in Layout.from_space(space).parts if part.dtype == "float32"]
        return cls(BLOWN_UP if our_physics else LARGEST, {part: limit(part.of(space)) for part in floats})

    def allow(self, obs: Any, reward: Any) -> Any:
        """Returns whether the observation and the reward are finite, for one env or for each of a batch."""
        finite = abs(reward) < self.reward
        for part, limit in self.obs.items():
            finite &= (abs(part.of(obs)) < limit).all(axis=tuple(range(-len(part.shape), 0)))
        return finite

    def ends_episode(self, step: Outcome, xp: Any) -> Any:
        """Returns whether the step ends its episode, by a flag or by not being finite. `xp` is NumPy or `jax.numpy`."""
        return xp.logical_or(step.terminated, step.truncated) | xp.logical_not(self.allow(step.obs, step.reward))
