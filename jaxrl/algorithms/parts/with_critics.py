"""The base of SAC and TD3: an off-policy algorithm with critics that a user can replace and count."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.algorithms.base import Metrics, Spec
from jaxrl.algorithms.parts.loops import shapes_of
from jaxrl.algorithms.parts.off_policy import OffPolicy
from jaxrl.algorithms.parts.replay import ReplayMinibatch
from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.networks import own
from jaxrl.networks.critics import Critic, Ensemble
from jaxrl.networks.off_policy import TwinCritic

ActorStep = tuple[Any, Any, Metrics]
"""The actor's weights, what else its step changes, and its metrics."""


class OffPolicyWithCritics(OffPolicy):
    """An `OffPolicy` base for continuous actions, with `num_critics` critics that each map (obs, action) to [batch].

    >>> algo, actor = jaxrl.SAC(hidden=(8,), num_critics=3), jaxrl.SAC(hidden=(), buffer_size=2)
    >>> actor = actor.init(key, spec._replace(action_space=spaces.Box(-1, 1, (2,)))).policy
    >>> values = algo.critic_network().apply(algo.initial_critics(key, actor), jnp.zeros((5, 4)), jnp.zeros((5, 2)))
    >>> len(values), algo.value_for_target(values, key).shape
    (3, (5,))
    """

    critic: Any = setting("", "your own flax module from (obs, action) to values, for each critic", code=True)
    num_critics: int = setting(2, "critics, of which the lowest gives the target", minimum=1, maximum=1000)
    critic_obs: tuple[str, ...] = setting((), "the keys of a dictionary observation that the critic sees; [] for all")

    rounds_integer_actions = True

    def builtin_critic(self) -> nn.Module:
        """Returns one critic, for when the user gives none."""
        return Critic(self.hidden, self.critic_obs, self.layer_norm)

    def critic_network(self) -> Any:
        """Returns all the critics as one network, whose `apply(params, obs, action)` gives a tuple of their values."""
        one = own.resolve(self.critic, "algo.critic") if self.critic else self.builtin_critic()
        if type(one) is Critic and self.num_critics == 2:  # Stable-Baselines3's pair shares its convolutions.
            return TwinCritic(one.hidden, one.critic_obs, one.layer_norm)
        return Ensemble(one, self.num_critics, stacked=not self.precondition)

    def initial_critics(self, key: jax.Array, policy: Policy) -> Any:
        """Returns new weights, and any state, for `critic_network`."""
        network, inputs = self.critic_network(), (policy.example(), policy.to_env.low[None])
        if self.critic:
            own.check_critic(network.module, *inputs)
        return network.init(key, *inputs)

    def value_for_target(self, values: Sequence[jax.Array], key: jax.Array) -> jax.Array:
        """Combines the target critics' values into one, [batch]. It is the lowest. `key` serves to pick a subset."""
        return functools.reduce(jnp.minimum, values)

    def value_for_actor(self, values: Sequence[jax.Array]) -> jax.Array:
        """Combines the critics' values into the one, [batch], that the actor climbs. It is the lowest."""
        return functools.reduce(jnp.minimum, values)

    def delayed_actor_step(
        self, step: Callable[[], ActorStep], unchanged: ActorStep, count: jax.Array, interval: int, phase: int = 0
    ) -> tuple[ActorStep, jax.Array]:
        """Returns `step()` once in `interval` calls and otherwise `unchanged`, with the next `count`.

        `count` is a `counter_field` that starts at 0. The first step comes after `phase` calls.
        """
        return jax.lax.cond(count % interval == phase, step, lambda: unchanged), (count + 1) % interval

    def zero_actor_metrics(self, step: Callable[[ReplayMinibatch], Any], policy: Policy, key: jax.Array) -> Metrics:
        """Returns the metrics of a delayed actor before its first step. A trace of `step` shows which it has."""
        obs, one = policy.example(), jnp.ones(1)
        batch = ReplayMinibatch(obs, policy.to_env.low[None], one, one, obs).with_key(key)
        return {name: jnp.zeros_like(shape).squeeze() for name, shape in shapes_of(jax.jit(step), batch)[2].items()}

    @property
    def uses_builtin_layers(self) -> bool:
        return not (self.network and self.critic)

    def check_network_and_optimizer(self, spec: Spec, lr_given: bool) -> None:
        if self.critic and self.critic_obs:
            raise ConfigError("algo.critic_obs is for the built-in critic: set algo.critic_obs=[], and pick in yours")
        super().check_network_and_optimizer(spec, lr_given)
        if self.critic and not (self.network or self.optimizer):  # With one of those, `init` was traced already.
            self.check(spec)
            jax.eval_shape(lambda: self.init(jax.random.key(0), spec))
