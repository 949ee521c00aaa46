"""Soft actor-critic with a tuned temperature (Haarnoja et al. 2018), with Stable-Baselines3's losses and defaults."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.algorithms.base import Metrics, Spec, critic_keys, descend
from jaxrl.algorithms.parts import roles
from jaxrl.algorithms.parts.off_policy import OffPolicy, OffPolicyState
from jaxrl.algorithms.parts.replay import Sample
from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.envs import actions
from jaxrl.networks.off_policy import GaussianActor, TwinCritic


class Learner(struct.PyTreeNode):
    critic: Any = roles.learned()
    target_critic: Any = roles.learned()
    log_temperature: jax.Array = roles.learned()
    optimizers: tuple[optax.OptState, optax.OptState, optax.OptState]  # type: ignore[misc]
    """Of the actor, the critic and the temperature."""


class SAC(OffPolicy):
    """SAC for bounded continuous actions. In a `Trainer`, settings that are left out come from the preset."""

    temperature: float = setting(1.0, "the first weight of the entropy in the objective", above=0)
    tune_temperature: bool = setting(True, "move the temperature so that the entropy meets its target")
    target_entropy_per_dim: float = setting(-1.0, "the entropy to hold, for each dimension of the action")
    critic_obs: tuple[str, ...] = critic_keys()

    _continuous_only = True
    _samples_with = ("sample_and_log_prob",)

    def check(self, spec: Spec) -> None:
        actions.require("SAC", spec.action_space, "bounded Box")
        actions.warn_if_wide("SAC", spec.action_space, "algo=ppo with algo.scale_actions=false")

    def critic_loss(
        self, params: Any, network: nn.Module, batch: Sample, target: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The soft Bellman residual (equation 5 of the paper), for both critics."""
        values = jnp.asarray(network.apply(params, batch.obs, batch.action))
        loss = jnp.square(values - target).mean()
        return loss, {"critic_loss": loss, "q_value": values.mean()}

    def actor_loss(
        self, params: Any, network: nn.Module, batch: Sample, value: Callable[..., jax.Array], key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Equation 9. `value(obs, action, log_prob)` is the lower critic's, less the temperature times `log_prob`."""
        outputs: Any = network.apply(params, batch.obs)
        action, log_prob = outputs[0].sample_and_log_prob(key)
        loss = -value(batch.obs, action, log_prob).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def _network(self, spec: Spec) -> nn.Module:
        return GaussianActor(self.hidden, actions.bounds(spec.action_space)[0].shape, self.actor_obs)

    @property
    def _twins(self) -> TwinCritic:
        return TwinCritic(self.hidden, self.critic_obs)

    def _learner(self, key: jax.Array, policy: Policy) -> Learner:
        critic = self._twins.init(key, policy.example(), policy.to_env.low[None])
        log_temperature, start = jnp.log(self.temperature), self._optimizer(self.lr).init
        states = start(policy.params), start(critic), optax.adam(self.lr).init(log_temperature)
        return Learner(critic, critic, log_temperature, states)

    def _explore(self, state: OffPolicyState, obs: Any, key: jax.Array) -> jax.Array:
        return state.policy.forward(obs)[0].sample_and_log_prob(key)[0]

    def _learn(
        self, policy: Policy, learner: Learner, batch: Sample, key: jax.Array, lr: jax.Array
    ) -> tuple[Any, Learner, Metrics]:
        (next_key, actor_key), rule, twins = jax.random.split(key), self._optimizer(lr), self._twins
        actor_state, critic_state, temperature_state = learner.optimizers
        log_temperature, temperature = learner.log_temperature, jnp.exp(learner.log_temperature)

        def soft_value(critic: Any) -> Callable[..., jax.Array]:
            return lambda obs, action, log_prob: jnp.minimum(*twins.apply(critic, obs, action)) - temperature * log_prob

        outputs: Any = policy.network.apply(policy.params, batch.next_obs)
        next_value = soft_value(learner.target_critic)(batch.next_obs, *outputs[0].sample_and_log_prob(next_key))
        target = batch.reward + batch.discount * next_value
        critic, critic_state, metrics = descend(
            self.critic_loss, rule, learner.critic, critic_state, twins, batch, target
        )
        actor, actor_state, actor_metrics = descend(
            self.actor_loss, rule, policy.params, actor_state, policy.network, batch, soft_value(critic), actor_key
        )
        if self.tune_temperature:  # Equation 18, as a loss of the logarithm.
            if "entropy" not in actor_metrics:
                raise ConfigError("algo.tune_temperature needs the metric entropy: return that from your actor_loss")
            excess = actor_metrics["entropy"] - self.target_entropy_per_dim * policy.to_env.low.size
            change, temperature_state = optax.adam(lr).update(excess, temperature_state)
            log_temperature += change
        target_critic = optax.incremental_update(critic, learner.target_critic, self.tau)
        learner = Learner(critic, target_critic, log_temperature, (actor_state, critic_state, temperature_state))
        return actor, learner, {**metrics, **actor_metrics, "temperature": temperature}
