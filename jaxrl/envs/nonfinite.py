"""Which observations and rewards can be learned from. It works on NumPy's arrays and JAX's, and imports no JAX."""

import dataclasses
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from jaxrl.envs.observations import Layout, Part

BLOWN_UP = 1e10
"""A value this large is taken for a simulation that has blown up, as in C MuJoCo, unless its space allows it."""
LARGEST = 1e15
"""No observation or reward may be this large, since a sum of such squares would overflow float32."""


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
        """Returns, for each env, whether its observation and its reward are within the limits. NaN never is."""
        sound = abs(reward) < self.reward
        for part, limit in self.obs.items():
            sound &= (abs(part.of(obs)) < limit).all(axis=tuple(range(1, 1 + len(part.shape))))
        return sound
