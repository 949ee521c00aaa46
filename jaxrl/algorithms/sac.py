"""Soft actor-critic with a tuned temperature (Haarnoja et al. 2018), with Stable-Baselines3's losses and defaults."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl import ConfigError, Policy, parts
from jaxrl.parts import Metrics, OffPolicyState, ReplayMinibatch, Spec, setting


class Learner(struct.PyTreeNode):
    """Holds what SAC learns beside its policy. The optimisers are the actor's, the critic's and the temperature's."""

    critic: Any = parts.learned_field()
    target_critic: Any = parts.learned_field()
    log_temperature: jax.Array = parts.learned_field()
    optimizers: tuple[optax.OptState, optax.OptState, optax.OptState]  # type: ignore[misc]


class SAC(parts.OffPolicy):
    """SAC for bounded continuous actions. In a `Trainer`, settings that are left out come from the preset."""

    temperature: float = setting(1.0, "the first weight of the entropy in the objective", above=0)
    tune_temperature: bool = setting(True, "move the temperature so that the entropy meets its target")
    target_entropy_per_dim: float = setting(-1.0, "the entropy to hold, for each dimension of the action")
    critic_obs: tuple[str, ...] = setting((), "the keys of a dictionary observation that the critic sees; [] for all")

    rounds_integer_actions = True
    distribution_methods = ("sample_and_log_prob",)

    def check(self, spec: Spec) -> None:
        spec.require_bounded_actions("SAC")

    def critic_loss(
        self, params: Any, network: nn.Module, batch: ReplayMinibatch, target: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns the soft Bellman residual (equation 5 of the paper), averaged over both critics."""
        values = jnp.asarray(network.apply(params, batch.obs, batch.action))
        loss = jnp.square(values - target).mean()
        return loss, {"critic_loss": loss, "q_value": values.mean()}

    def actor_loss(
        self, params: Any, network: nn.Module, batch: ReplayMinibatch, value: Callable[..., jax.Array], key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns equation 9. `value(obs, action, log_prob)` is the lower critic's less temperature × `log_prob`."""
        outputs: Any = network.apply(params, batch.obs)
        action, log_prob = outputs[0].sample_and_log_prob(key)
        loss = -value(batch.obs, action, log_prob).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def builtin_network(self, spec: Spec) -> nn.Module:
        return parts.GaussianActor(self.hidden, spec.action_shape, self.actor_obs)

    @property
    def _twins(self) -> parts.TwinCritic:
        return parts.TwinCritic(self.hidden, self.critic_obs)

    def initial_learner(self, key: jax.Array, policy: Policy) -> Learner:
        critic = self._twins.init(key, policy.example(), policy.to_env.low[None])
        log_temperature, start = jnp.log(self.temperature), self.optimizer_at_rate(self.lr).init
        states = start(policy.params), start(critic), optax.adam(self.lr).init(log_temperature)
        return Learner(critic, critic, log_temperature, states)

    def exploring_actions(self, state: OffPolicyState, obs: Any, key: jax.Array) -> jax.Array:
        return state.policy.forward(obs)[0].sample_and_log_prob(key)[0]

    def learn_from_minibatch(
        self, policy: Policy, learner: Learner, batch: ReplayMinibatch, key: jax.Array, lr: jax.Array
    ) -> tuple[Any, Learner, Metrics]:
        next_key, actor_key = jax.random.split(key)
        optimizer, twins = self.optimizer_at_rate(lr), self._twins
        actor_state, critic_state, temperature_state = learner.optimizers
        log_temperature, temperature = learner.log_temperature, jnp.exp(learner.log_temperature)

        def soft_value(critic: Any) -> Callable[..., jax.Array]:
            return lambda obs, action, log_prob: jnp.minimum(*twins.apply(critic, obs, action)) - temperature * log_prob

        outputs: Any = policy.network.apply(policy.params, batch.next_obs)
        next_value = soft_value(learner.target_critic)(batch.next_obs, *outputs[0].sample_and_log_prob(next_key))
        target = batch.reward + batch.discount * next_value
        critic, critic_state, metrics = parts.gradient_step(
            self.critic_loss, optimizer, learner.critic, critic_state, twins, batch, target
        )
        actor, actor_state, actor_metrics = parts.gradient_step(
            self.actor_loss, optimizer, policy.params, actor_state, policy.network, batch, soft_value(critic), actor_key
        )
        if self.tune_temperature:  # This is equation 18, as a loss of the temperature's logarithm.
            if "entropy" not in actor_metrics:
                raise ConfigError("algo.tune_temperature needs the metric entropy: return that from your actor_loss")
            excess = actor_metrics["entropy"] - self.target_entropy_per_dim * policy.to_env.low.size
            change, temperature_state = optax.adam(lr).update(excess, temperature_state)
            log_temperature += change
        target_critic = optax.incremental_update(critic, learner.target_critic, self.tau)
        learner = Learner(critic, target_critic, log_temperature, (actor_state, critic_state, temperature_state))
        return actor, learner, {**metrics, **actor_metrics, "temperature": temperature}
