"""The base that the on-policy and off-policy algorithms share: a network and an optimiser that a user can replace."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from gymnasium import spaces

from jaxrl.algorithms.base import Algorithm, Metrics, Spec
from jaxrl.algorithms.parts import optimizers
from jaxrl.algorithms.parts.preconditioning import preconditioned
from jaxrl.algorithms.policy import Policy
from jaxrl.algorithms.schedules.counting import scheduled
from jaxrl.algorithms.schedules.schedule import Schedule
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import setting, settings_of
from jaxrl.networks import own
from jaxrl.networks.memory import is_recurrent


class GradientAlgorithm(Algorithm):
    """An algorithm that learns by `gradient_step`, with the built-in network and optimiser or with a user's own.

    It is the base of `OnPolicy` and `OffPolicy`. A subclass of this alone writes `init`, `act` and `update`.

    >>> algo = jaxrl.PQN(lr=0.5, anneal_lr=True)
    >>> isinstance(algo, parts.GradientAlgorithm), algo.lr_at_progress(0.5).item()
    (True, 0.25)
    """

    network: Any = setting("", "your own flax module, in place of the one that `hidden` shapes", code=True)
    optimizer: Any = setting("", "your own optax optimiser, such as optax:adamw", code=True)
    actor_obs: tuple[str, ...] = setting((), "the keys of a dictionary observation that the policy sees; [] for all")
    layer_norm: bool = setting(False, "normalise each hidden layer of the built-in networks, before its activation")
    precondition: bool = setting(False, "run the optimiser in the eigenbasis of each layer's gradients, as SOAP does")

    averages_over_devices = True
    _takes_memory = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in vars(self).keys() & {"network", "critic"}:  # An NNX module can change, and a setting must not.
            if name in settings_of(type(self)) and (module := own.from_nnx(getattr(self, name), {}, f"algo.{name}")):
                vars(self)[name] = module

    def own_or_builtin_policy(
        self, key: jax.Array, spec: Spec, builtin: Callable[[Spec], nn.Module], methods: tuple[str, ...] = ()
    ) -> Policy:
        """Returns a new policy, whose network is the user's or else `builtin(spec)`.

        A user's is refused unless its distribution has these `methods`, and for discrete actions unless its second
        output is Q-values. Continuous actions lie in ±1, and are scaled to the env's bounds.
        """
        network = own.resolve(self.network) if self.network else builtin(spec)
        if is_recurrent(network) and not self._takes_memory:
            raise ConfigError(f"{type(self).__name__} takes no recurrent network: use algo=ppo, algo=a2c or algo=pqn")
        policy = self.make_policy(key, spec, network, scale_actions=True)
        if self.network:
            policy.check_network(methods, spec.action_choices if policy.to_env.kind == "count" else None)
        return policy

    def builtin_optimizer(self, lr: Any) -> optax.GradientTransformation:
        """Returns the optimiser to use when the user gives none."""
        if self.precondition:  # The axes move, so their scales must follow sooner.
            return optax.adam(lr, b2=0.99)
        return optax.adam(lr)

    def optimizer_at_rate(self, lr: Any) -> optax.GradientTransformation:
        """Returns the user's optimiser, or else the built-in one. Making it anew at each step lets `lr` be traced.

        If `lr` is a schedule, the optimiser's state counts its gradient steps for that.
        """
        make = optimizers.resolve(self.optimizer) if self.optimizer else self.builtin_optimizer
        optimizer = scheduled(make, lr) if isinstance(lr, Schedule) else make(lr)
        return preconditioned(optimizer) if self.precondition else optimizer

    def lr_at_progress(self, progress: jax.Array, lr: jax.Array | None = None) -> Any:
        """Returns `lr`, or by default the setting, times 1 − progress if `anneal_lr` is on. A schedule stays one."""
        if isinstance(schedule := self.lr if lr is None else lr, Schedule):
            if self.anneal_lr:
                raise ConfigError("algo.anneal_lr would change the rates of algo.lr's schedule: set it to false")
            return schedule
        lr = jnp.asarray(self.lr if lr is None else lr)
        return lr * (1 - progress) if self.anneal_lr else lr

    def metrics_of_lr(self, lr: Any) -> Metrics:
        """Returns the rate as a metric, or no metric if the user's optimiser has its own rate and ignores ours.

        The rate of a schedule follows from the optimiser's state, so the trainer logs that itself.
        """
        return {} if isinstance(lr, Schedule) or optimizers.has_own_rate(self.optimizer) else {"lr": lr}

    @property
    def uses_builtin_layers(self) -> bool:
        """Returns whether any network is a built-in one, which `hidden` and `layer_norm` shape."""
        return not self.network

    def idle_settings_on(self, spec: Spec) -> dict[str, str]:
        idle = super().idle_settings_on(spec)
        if not self.uses_builtin_layers:
            idle["hidden"] = "on a network of your own: remove it, and give the widths to that"
            if self.layer_norm:
                idle["layer_norm"] = "on a network of your own: remove it, and use nn.LayerNorm in that"
        elif self.layer_norm and not (self.hidden or spec.observes("image")):
            idle["layer_norm"] = "without hidden layers: remove it, or give algo.hidden some"
        if self.anneal_lr and optimizers.has_own_rate(self.optimizer):
            idle["anneal_lr"] = "on a finished optimiser: give a function of the rate, such as optax.adamw"
        return idle

    def check_network_and_optimizer(self, spec: Spec, lr_given: bool) -> None:
        if self.network and self.actor_obs:
            raise ConfigError(
                "algo.actor_obs is for the built-in network: set algo.actor_obs=[], and pick keys in yours"
            )
        space = spec.observation_space
        for name in ("actor_obs", "critic_obs"):
            for key in getattr(self, name, ()):  # Only an algorithm that has a critic declares critic_obs.
                if not isinstance(space, spaces.Dict):
                    raise ConfigError(f"algo.{name} picks keys, and this env's observation has none: remove it")
                if key not in space.spaces:
                    raise unknown(f"key in algo.{name}", key, space.spaces)
        if lr_given and optimizers.has_own_rate(self.optimizer):
            raise ConfigError(
                "algo.lr has no effect on a finished optimiser: give a function of the rate, such as optax.adamw"
            )
        if self.network or self.optimizer or spec.has_action_mask:
            jax.eval_shape(lambda: self.init(jax.random.key(0), spec))
