"""The protocol between an algorithm and the trainer. The trainer uses nothing of an algorithm that is not here."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from gymnasium import spaces

from jaxrl.algorithms.policy import Policy
from jaxrl.algorithms.schedules.schedule import Rate, Schedule
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.configurable import Configurable
from jaxrl.envs import actions
from jaxrl.envs.mirror import Declaration, declared
from jaxrl.envs.observations import Layout
from jaxrl.networks.policy_network import MASK

Metrics = dict[str, jax.Array]

_DEBUG_SIZES = {
    "rollout_steps": 4,
    "sequence_steps": 2,
    "batch_size": 8,
    "epochs": 1,
    "gradient_steps": 1,
    "policy_delay": 1,
    "learning_starts": 0,
    "buffer_size": 64,
}


class Spec(NamedTuple):
    """Describes the problem: the spaces of one env, and how many envs this device steps.

    >>> spec.action_shape, spec.action_choices
    ((), (3,))
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    num_envs: int
    mirror: Declaration | None = None
    """The env's `mirror_obs` and `mirror_action`, if it has them."""

    @classmethod
    def of(cls, env: Any, num_envs: int) -> Self:
        return cls(env.observation_space, env.action_space, num_envs, declared(env))

    @property
    def action_shape(self) -> tuple[int, ...]:
        return actions.bounds(self.action_space)[0].shape

    @property
    def action_choices(self) -> tuple[int, ...]:
        """Returns how many values each entry of a discrete action can take, and () for continuous actions."""
        return actions.choices(self.action_space)

    @property
    def has_action_mask(self) -> bool:
        space = self.observation_space
        return bool(self.action_choices) and isinstance(space, spaces.Dict) and MASK in space.spaces

    def observes(self, kind: str) -> bool:
        """Returns whether the observation has a `vector`, an `image` or a `discrete` part, as `kind` names it."""
        return any(part.kind == kind for part in Layout.from_space(self.observation_space).parts)

    def require_discrete_actions(self, algo_name: str) -> None:
        """Raises ConfigError unless the action space is `Discrete`."""
        actions.require(algo_name, self.action_space, "Discrete")

    def require_bounded_actions(self, algo_name: str) -> None:
        """Raises ConfigError unless the action space is a bounded `Box`, and warns if it is too wide to explore."""
        actions.require(algo_name, self.action_space, "bounded Box")
        actions.warn_if_wide(algo_name, self.action_space, "algo=ppo with algo.scale_actions=false")

    def require_minibatch(self, batch_size: int, rollout_steps: int) -> None:
        """Raises ConfigError unless one rollout has the samples for a whole minibatch."""
        if batch_size > self.num_envs * rollout_steps:
            raise ConfigError(
                f"algo.batch_size={batch_size} is larger than the rollout of {self.num_envs * rollout_steps} samples"
                f" (num_envs={self.num_envs} times algo.rollout_steps={rollout_steps}): lower it, or raise one of those"
            )


class Transition(struct.PyTreeNode):
    """Holds steps of experience as the envs gave them. In a rollout, every array is [time, envs, ...].

    `action` is what `act` chose, before it was clipped or scaled to the env's bounds, and `extras` is what `act`
    returned beside it. Where an episode ended, `next_obs` is its last observation and not the next episode's first.

    >>> parts.Transition.zeros(policy, steps=8, num_envs=2).obs.shape
    (8, 2, 4)
    """

    obs: Any
    action: jax.Array
    extras: Any
    reward: jax.Array
    next_obs: Any
    terminated: jax.Array
    truncated: jax.Array

    @classmethod
    def zeros(cls, policy: Policy, steps: int, num_envs: int) -> Self:
        """Returns a rollout of zeros with this policy's observations and actions, and no extras."""
        shape, low = (steps, num_envs), policy.to_env.low
        obs, flags = policy.layout.map(lambda part: jnp.zeros(shape + part.shape, part.dtype)), jnp.zeros(shape, bool)
        return cls(obs, jnp.zeros(shape + low.shape, low.dtype), None, jnp.zeros(shape), obs, flags, flags)

    @property
    def done(self) -> jax.Array:
        """Returns whether each step ended its episode, in either way."""
        return self.terminated | self.truncated


class UpdateSizes(NamedTuple):
    """Gives the values of the settings that size an update, with 0 for each that the algorithm does not have.

    From these the trainer checks that a minibatch splits evenly over the devices, in whole sequences, and picks the
    setting to suggest when a run is slow or does not fit in memory.

    >>> jaxrl.PPO(batch_size=32, epochs=4).sizes_of_update()
    UpdateSizes(batch_size=32, sequence_steps=1, epochs=4, gradient_steps=0, buffer_size=0)
    """

    batch_size: int = 0
    sequence_steps: int = 1
    epochs: int = 0
    gradient_steps: int = 0
    buffer_size: int = 0


class Algorithm(Configurable, abc.ABC):
    """A learning algorithm, which plugs into the trainer's loop and has no loop of its own.

    A subclass must write `init`, `act` and `update`. Its state is a pytree whose field `policy` is a `Policy`. The
    other names are long on purpose, so that a subclass does not override one by accident.
    """

    lr: Rate = setting(3e-4, "the learning rate, or a schedule: optax:NAME(key=...)", minimum=0, or_else=Schedule.read)
    anneal_lr: bool = setting(False, "lower the rate linearly to zero over the run")
    gamma: float = setting(0.99, "discount factor", minimum=0, maximum=1)
    hidden: tuple[int, ...] = setting((64, 64), "layer widths of each network", minimum=1)
    rollout_steps: int = setting(1, "steps of each env between updates", minimum=1)
    normalize_obs: bool = setting(False, "standardise each dimension of the observation")
    cap_outliers: bool = setting(True, "cap rare, huge observations and rewards, and ignore constant entries")
    use_action_mask: bool = setting(True, "choose only among the discrete actions that obs.action_mask allows, if any")

    averages_over_devices: ClassVar[bool] = False
    """Whether `update` averages its gradients and statistics over devices. Only then may they split a member's envs."""
    rounds_integer_actions: ClassVar[bool] = False
    """Whether even a small integer `Box` of actions is treated as continuous, and rounded for the env."""

    @abc.abstractmethod
    def init(self, key: jax.Array, spec: Spec) -> Any:
        """Returns the first state."""

    @abc.abstractmethod
    def act(self, state: Any, memory: Any, obs: Any, key: jax.Array) -> tuple[jax.Array, Any, Any]:
        """Chooses exploring actions for a batch of raw observations.

        Returns the actions, the memory (None unless the network is recurrent) and the extras that `update` needs.
        """

    @abc.abstractmethod
    def update(self, state: Any, rollout: Transition, key: jax.Array, progress: jax.Array) -> tuple[Any, Metrics]:
        """Learns from a rollout, and returns the new state and scalar metrics. `progress` goes from 0 to 1 in a run.

        The metric `updates` counts the gradient steps, and is 1 by default. Where it is 0, the others are ignored.
        """

    def make_policy(self, key: jax.Array, spec: Spec, network: nn.Module, scale_actions: bool = False) -> Policy:
        """Returns a policy with new weights. With `scale_actions`, its actions of ±1 stand for the env's bounds."""
        to_env = actions.ActionMap.create(spec.action_space, scale_actions, self.rounds_integer_actions)
        maskable = spec.action_choices if self.use_action_mask and to_env.kind == "count" else ()
        layout = Layout.from_space(spec.observation_space)
        return Policy.create(key, network, layout, to_env, self.normalize_obs, maskable, self.cap_outliers)

    def check(self, spec: Spec) -> None:
        """Raises ConfigError if these settings cannot work on this problem. It is called for each member."""

    def check_network_and_optimizer(self, spec: Spec, lr_given: bool) -> None:
        """Raises ConfigError if a network or an optimiser that the user chose cannot work.

        It is called once for each population, so it may trace. `lr_given` says whether the user set `lr`.
        """

    def idle_settings_on(self, spec: Spec) -> dict[str, str]:
        """Returns the settings that have no effect on this problem. A run refuses those that the user has given.

        Each has the words that complete "algo.NAME has no effect". A switch that is off asks for nothing, so it is not
        among them. What does not depend on the problem can go in `idle_settings`.
        """
        idle = self.idle_settings()
        if self.normalize_obs and not spec.observes("vector"):
            idle["normalize_obs"] = "on images and discrete observations, which are not standardised: remove it"
        if self.use_action_mask and not spec.has_action_mask:
            idle["use_action_mask"] = f"without discrete actions and a Dict observation with the key {MASK}: remove it"
        return idle

    def sizes_of_update(self) -> UpdateSizes:
        return UpdateSizes()

    @property
    def depends_on_run_length(self) -> bool:
        """Returns whether a schedule follows `progress`, and so jumps when a resume changes `total_steps`."""
        return self.anneal_lr

    def shrunk_for_debugging(self) -> Self:
        """Returns a copy for `debug=true`, in which each size that has one of the usual names is tiny."""
        names = {field.name for field in dataclasses.fields(self)}
        return self.replace(**{name: size for name, size in _DEBUG_SIZES.items() if name in names})

    def state_after_restart(self, state: Any) -> Any:
        """Returns the state to go on with after every episode was cut short, as a resume does to envs on the host."""
        return state

    def state_after_warm_up(self, state: Any) -> Any:
        """Returns a first state from which every iteration does its full work, so that it can be timed."""
        return state

    def state_with_policy(self, state: Any, policy: Policy) -> Any:
        """Returns a first state that starts from another run's policy, for `init_from`."""
        return state.replace(policy=policy)
