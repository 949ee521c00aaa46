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


class _Wait(struct.PyTreeNode):
    """Counts the gradient steps since the actor last moved, and has the metrics of that move."""

    steps: jax.Array = parts.counter_field()
    metrics: Metrics  # type: ignore[misc]


class Learner(struct.PyTreeNode):
    """Holds what SAC learns beside its policy. The optimisers are the actor's, the critic's and the temperature's."""

    critic: Any = parts.learned_field()
    target_critic: Any = parts.learned_field()
    log_temperature: jax.Array = parts.learned_field()
    optimizers: tuple[optax.OptState, optax.OptState, optax.OptState]  # type: ignore[misc]
    wait: _Wait | None = struct.field(default=None, kw_only=True)


class SAC(parts.OffPolicyWithCritics):
    """SAC for bounded continuous actions. In a `Trainer`, settings that are left out come from the preset."""

    temperature: float = setting(1.0, "the first weight of the entropy in the objective", above=0)
    tune_temperature: bool = setting(True, "move the temperature so that the entropy meets its target")
    target_entropy_per_dim: float = setting(-1.0, "the entropy to hold, for each dimension of the action")
    actor_interval: int = setting(1, "gradient steps of the critics for each of the actor", minimum=1)

    distribution_methods = ("sample_and_log_prob",)

    def check(self, spec: Spec) -> None:
        spec.require_bounded_actions("SAC")

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        if not self.tune_temperature:
            idle["target_entropy_per_dim"] = "with algo.tune_temperature=false: turn that on, or remove it"
        return idle

    def critic_loss(
        self, params: Any, network: nn.Module, batch: ReplayMinibatch, target: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns the soft Bellman residual (equation 5 of the paper), averaged over the critics."""
        values = jnp.asarray(network.apply(params, batch.obs, batch.action))
        loss = jnp.square(values - target).mean()
        return loss, {"critic_loss": loss, "q_value": values.mean()}

    def critic_objective(
        self, learner: Learner, batch: ReplayMinibatch, next_action: jax.Array, entropy_cost: jax.Array, key: jax.Array
    ) -> Callable[[Any], tuple[jax.Array, Metrics]]:
        """Returns the function of the critics' weights that their step lowers: `critic_loss` against equation 6.

        `next_action` is the actor's sample at `batch.next_obs`, and `entropy_cost` is temperature × its `log_prob`.
        """
        critics = self.critic_network()
        next_value = self.value_for_target(critics.apply(learner.target_critic, batch.next_obs, next_action), key)
        target = batch.reward + batch.discount * (next_value - entropy_cost)
        return lambda params: self.critic_loss(params, critics, batch, target)

    def actor_loss(
        self, params: Any, network: nn.Module, batch: ReplayMinibatch, value: Callable[..., jax.Array], key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns equation 9. `value(obs, action, log_prob)` is the lowest critic's less temperature × `log_prob`."""
        outputs: Any = network.apply(params, batch.obs)
        action, log_prob = outputs[0].sample_and_log_prob(key)
        loss = -value(batch.obs, action, log_prob).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def builtin_network(self, spec: Spec) -> nn.Module:
        return parts.GaussianActor(self.hidden, spec.action_shape, self.actor_obs, self.layer_norm)

    def initial_learner(self, key: jax.Array, policy: Policy) -> Learner:
        critic = self.initial_critics(key, policy)
        log_temperature, start = jnp.log(self.temperature), self.optimizer_at_rate(self.lr).init
        states = start(policy.params), start(critic), optax.adam(self.lr).init(log_temperature)
        learner = Learner(critic, critic, log_temperature, states)
        if self.actor_interval == 1:
            return learner
        zeros = self.zero_actor_metrics(lambda one: self._move_actor(policy, learner, one, key, self.lr), policy, key)
        return learner.replace(wait=_Wait(jnp.int32(0), zeros))

    def exploring_actions(self, state: OffPolicyState, obs: Any, key: jax.Array) -> jax.Array:
        return state.policy.forward(obs)[0].sample_and_log_prob(key)[0]

    def learn_from_minibatch(
        self, policy: Policy, learner: Learner, batch: ReplayMinibatch, key: jax.Array, lr: jax.Array
    ) -> tuple[Any, Learner, Metrics]:
        (next_key, actor_key), critic_key = jax.random.split(key), parts.stream_key(key, "gradient_steps")
        actor_state, critic_state, temperature_state = learner.optimizers
        temperature = jnp.exp(learner.log_temperature)

        next_action, log_prob = policy.network.apply(policy.params, batch.next_obs)[0].sample_and_log_prob(next_key)
        objective = self.critic_objective(learner, batch, next_action, temperature * log_prob, critic_key)
        critic, critic_state, metrics = parts.gradient_step(
            objective, self.optimizer_at_rate(lr), learner.critic, critic_state, key=critic_key
        )
        target_critic = parts.move_target(critic, learner.target_critic, self.tau)
        states = actor_state, critic_state, temperature_state
        learner = learner.replace(critic=critic, target_critic=target_critic, optimizers=states)

        def move() -> tuple[Any, Learner, Metrics]:
            return self._move_actor(policy, learner, batch, actor_key, lr)

        if (wait := learner.wait) is None:
            actor, learner, actor_metrics = move()
        else:
            before = policy.params, learner, wait.metrics
            moved, steps = self.delayed_actor_step(move, before, wait.steps, self.actor_interval)
            actor, learner, actor_metrics = moved
            learner = learner.replace(wait=_Wait(steps, actor_metrics))
        return actor, learner, {**metrics, **actor_metrics, "temperature": temperature}

    def _move_actor(
        self, policy: Policy, learner: Learner, batch: ReplayMinibatch, key: jax.Array, lr: Any
    ) -> tuple[Any, Learner, Metrics]:
        """Takes one gradient step of the actor and of the temperature."""
        actor_state, critic_state, temperature_state = learner.optimizers
        critics, log_temperature = self.critic_network(), learner.log_temperature

        def soft_value(obs: Any, action: jax.Array, log_prob: jax.Array) -> jax.Array:
            value = self.value_for_actor(critics.apply(learner.critic, obs, action))
            return value - jnp.exp(learner.log_temperature) * log_prob

        arguments = policy.network, batch, soft_value, key
        actor, actor_state, actor_metrics = parts.gradient_step(
            self.actor_loss, self.optimizer_at_rate(lr), policy.params, actor_state, *arguments, key=key
        )
        if self.tune_temperature:  # This is equation 18, as a loss of the temperature's logarithm.
            if "entropy" not in actor_metrics:
                raise ConfigError("algo.tune_temperature needs the metric entropy: return that from your actor_loss")
            excess = actor_metrics["entropy"] - self.target_entropy_per_dim * policy.to_env.low.size
            change, temperature_state = optax.adam(lr).update(excess, temperature_state)
            log_temperature += change
        states = actor_state, critic_state, temperature_state
        learner = learner.replace(log_temperature=log_temperature, optimizers=states)
        return actor, learner, jax.tree.map(jnp.squeeze, actor_metrics)
