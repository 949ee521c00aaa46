"""What an algorithm gives the driver, and what it gets from it."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from gymnasium import spaces

from jaxrl.algorithms import contract
from jaxrl.algorithms.parts import optimizers, shards
from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import setting
from jaxrl.configurable import Configurable
from jaxrl.envs.actions import ActionMap
from jaxrl.envs.observations import Layout

Metrics = dict[str, jax.Array]


class Spec(NamedTuple):
    """The shape of the problem."""

    observation_space: spaces.Space
    action_space: spaces.Space
    num_envs: int


class Transition(struct.PyTreeNode):
    """Steps of experience, as the env gave them. In a rollout every leaf is [time, envs, ...]."""

    obs: Any
    action: jax.Array
    """As `act` chose it, before it was clipped or scaled to the env's bounds."""
    extras: Any
    reward: jax.Array
    next_obs: Any
    """Where the episode ended, its last observation and not the next episode's first."""
    terminated: jax.Array
    truncated: jax.Array


class Algorithm(Configurable, abc.ABC):
    """A plug-in to the driver, with no loop of its own. Its state is a pytree whose `policy` is a `Policy`."""

    lr: float = setting(3e-4, "the learning rate", minimum=0)
    anneal_lr: bool = setting(False, "lower the rate linearly to zero over the run")
    gamma: float = setting(0.99, "discount factor", minimum=0, maximum=1)
    hidden: tuple[int, ...] = setting((64, 64), "layer widths of each network", minimum=1)
    rollout_steps: int = setting(1, "steps of each env between updates", minimum=1)
    normalize_obs: bool = setting(False, "standardise each dimension of the observation")

    _continuous_only: ClassVar[bool] = False
    """Whether it treats even a small integer `Box` as continuous, and has its actions rounded."""

    def check(self, spec: Spec) -> None:
        """Raises ConfigError if these settings cannot work on this problem."""

    def make_policy(self, key: jax.Array, spec: Spec, network: nn.Module, scale_actions: bool = False) -> Policy:
        """A policy with new weights. With `scale_actions`, ±1 stands for the env's bounds."""
        to_env = ActionMap.create(spec.action_space, scale_actions, self._continuous_only)
        return Policy.create(key, network, Layout.from_space(spec.observation_space), to_env, self.normalize_obs)

    @abc.abstractmethod
    def init(self, key: jax.Array, spec: Spec) -> Any:
        """Returns the first state."""

    @abc.abstractmethod
    def act(self, state: Any, memory: Any, obs: Any, key: jax.Array) -> tuple[jax.Array, Any, Any]:
        """Explores from a batch of raw observations.

        Returns the actions, the memory (None unless the network is recurrent) and the extras that `update` needs.
        """

    @abc.abstractmethod
    def update(self, state: Any, rollout: Transition, key: jax.Array, progress: jax.Array) -> tuple[Any, Metrics]:
        """Learns from a rollout. `progress` is the share of the run that came before it.

        Each metric is a scalar. `updates` counts the gradient steps, 1 by default. Where it is 0, the rest are ignored.
        """

    def _after_restart(self, state: Any) -> Any:
        """The state after every env's episode was cut short, as a resume does to envs on the host."""
        return state

    def _warmed_up(self, state: Any) -> Any:
        """A first state from which every iteration does its full work, for timing."""
        return state

    def _with_policy(self, state: Any, policy: Any) -> Any:
        """A first state that starts from another run's policy."""
        return state.replace(policy=policy)


class Pluggable(Algorithm):
    """The base of our algorithms, whose network and optimiser a user can replace."""

    network: Any = setting("", "your own flax module, in place of the one that `hidden` shapes", code=True)
    optimizer: Any = setting("", "your own optax optimiser, such as optax:adamw", code=True)
    actor_obs: tuple[str, ...] = setting((), "the keys of a dictionary observation that the policy sees; [] for all")

    def _check_keys(self, space: spaces.Space) -> None:
        if self.network and self.actor_obs:
            raise ConfigError(
                "algo.actor_obs is for the built-in network: set algo.actor_obs=[], and pick keys in yours"
            )
        for name in ("actor_obs", "critic_obs"):
            for key in getattr(self, name, ()):
                if not isinstance(space, spaces.Dict):
                    raise ConfigError(f"algo.{name} picks keys, and this env's observation has none: remove it")
                if key not in space.spaces:
                    raise unknown(f"key in algo.{name}", key, space.spaces)

    def _optimizer(self, lr: Any) -> optax.GradientTransformation:
        return optimizers.resolve(self.optimizer)(lr) if self.optimizer else self._step_rule(lr)

    def _step_rule(self, lr: Any) -> optax.GradientTransformation:
        """The optimiser unless the user gives one."""
        return optax.adam(lr)

    def _rate(self, progress: jax.Array, adapted: jax.Array | None = None) -> jax.Array:
        lr = jnp.asarray(self.lr if adapted is None else adapted)
        return lr * (1 - progress) if self.anneal_lr else lr

    def _rate_metric(self, lr: jax.Array) -> Metrics:
        return {} if optimizers.has_own_rate(self.optimizer) else {"lr": lr}


def critic_keys() -> tuple[str, ...]:
    """Declares `critic_obs`."""
    return setting((), "the keys that the critic sees, such as ones that only a simulator knows; [] for all")


def descend(
    loss: Callable[..., tuple[jax.Array, Metrics]], optimizer: Any, params: Any, optimizer_state: Any, *arguments: Any
) -> tuple[Any, Any, Metrics]:
    """One gradient step on `loss(params, *arguments)`. Returns the new parameters and state, and the loss's metrics."""
    gradient_of = jax.grad(lambda params: contract.loss(loss(params, *arguments)), has_aux=True)
    gradient, metrics = shards.mean(gradient_of(params))
    updates, optimizer_state = optimizer.update(gradient, optimizer_state, params)
    return optax.apply_updates(params, updates), optimizer_state, metrics
