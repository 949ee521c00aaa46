"""What an algorithm gives the driver, and what it gets from it."""

import abc
from typing import Any, NamedTuple

import jax
from flax import struct
from gymnasium import spaces

from jaxrl.config.fields import setting
from jaxrl.configurable import Configurable

Metrics = dict[str, jax.Array]


class Spec(NamedTuple):
    """The shape of the problem."""

    observation_space: spaces.Space
    action_space: spaces.Space
    num_envs: int


class Transition(struct.PyTreeNode):
    """Steps of experience, as the env gave them. In a rollout every leaf is [time, envs, ...]."""

    obs: jax.Array
    action: jax.Array
    """As `act` chose it, before it was clipped to the env's bounds."""
    extras: Any
    reward: jax.Array
    next_obs: jax.Array
    """Where the episode ended, its last observation and not the next episode's first."""
    terminated: jax.Array
    truncated: jax.Array


class Algorithm(Configurable, abc.ABC):
    """A plug-in to the driver, with no loop of its own. Its state is a pytree whose `policy` is a `Policy`."""

    rollout_steps: int = setting(1, "steps of each env between updates", minimum=1)

    @abc.abstractmethod
    def check(self, spec: Spec) -> None:
        """Raises ConfigError if these settings cannot work on this problem."""

    @abc.abstractmethod
    def init(self, key: jax.Array, spec: Spec) -> Any:
        """Returns the first state."""

    @abc.abstractmethod
    def act(self, state: Any, memory: Any, obs: jax.Array, key: jax.Array) -> tuple[jax.Array, Any, Any]:
        """Explores from a batch of raw observations.

        Returns the actions, the memory (None unless the network is recurrent) and the extras that `update` needs.
        """

    @abc.abstractmethod
    def update(self, state: Any, rollout: Transition, key: jax.Array, progress: jax.Array) -> tuple[Any, Metrics]:
        """Learns from a rollout. `progress` is the share of the run that came before it."""
