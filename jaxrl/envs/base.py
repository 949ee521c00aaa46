"""The env protocol."""

import abc
from typing import Any

import jax
from flax import struct
from gymnasium import spaces

from jaxrl.configurable import Configurable
from jaxrl.envs import ending


class TimeStep(struct.PyTreeNode):
    """What one step gives.

    Attributes:
        obs: The observation that the step led to, also when it ended the episode.
        reward: A scalar.
        terminated: The task itself ended, so nothing more can be earned.
        truncated: The episode was cut short, as by a time limit, so its last state still has a value.
        metrics: Scalars to log: as `env/NAME`, averaged over steps, and as `episode/NAME`, at an episode's last step.
    """

    obs: Any
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    metrics: dict[str, jax.Array] = struct.field(default_factory=dict)


class RepeatedStep(TimeStep):
    """Several of an env's steps as one. Its `metrics` are their means, and `last_metrics` are those of the last."""

    last_metrics: dict[str, jax.Array] = struct.field(default_factory=dict)


class Env(Configurable, abc.ABC):
    """One instance of a task, as pure functions. It never resets itself, and every episode must end.

    A task that is the same on its left and its right may also define `mirror_obs(obs)` and `mirror_action(action)`,
    which return the mirror image of one observation and of one action. PPO then learns both sides at once.
    """

    @property
    @abc.abstractmethod
    def observation_space(self) -> spaces.Space:
        """A Gymnasium `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`, or a `Dict` or `Tuple` of those."""

    @property
    @abc.abstractmethod
    def action_space(self) -> spaces.Space:
        """A Gymnasium `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`."""

    @abc.abstractmethod
    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        """Returns the first state, which is any pytree of arrays, and its observation."""

    @abc.abstractmethod
    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """Returns the next state and what the step gave."""

    def _next_episode(self, key: jax.Array, state: Any) -> tuple[Any, Any]:
        """Resets after an episode that ended in `state`. An env with a curriculum overrides it to keep its level."""
        with ending.after(state):  # A task inside this env finds its own last state there.
            return self.reset(key)
