"""Twin delayed DDPG (Fujimoto et al. 2018), with Stable-Baselines3's losses."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl import Policy, parts
from jaxrl.parts import Metrics, OffPolicyState, ReplayMinibatch, Spec, setting


class Learner(struct.PyTreeNode):
    """Holds what TD3 learns beside its policy. `targets` are the actor's and the critic's.

    `waited` counts the gradient steps since the actor last moved, and `actor_metrics` are those of that move.
    """

    critic: Any = parts.learned_field()
    critic_optimizer: optax.OptState  # type: ignore[misc]
    actor_optimizer: optax.OptState  # type: ignore[misc]
    targets: tuple[Any, Any] = parts.learned_field()
    waited: jax.Array = parts.counter_field()
    actor_metrics: Metrics  # type: ignore[misc]


class TD3(parts.OffPolicyWithCritics):
    """TD3 for bounded continuous actions. In a `Trainer`, settings that are left out come from the preset."""

    lr: float = 1e-3
    hidden: tuple[int, ...] = (400, 300)
    exploration_noise: float = setting(0.1, "spread of the noise on actions, whose range is taken as ±1", minimum=0)
    target_noise: float = setting(0.2, "spread of the noise on the target's actions", minimum=0)
    target_noise_clip: float = setting(0.5, "limit on that noise", minimum=0)
    policy_delay: int = setting(2, "gradient steps of the critic for each of the actor and the targets", minimum=1)

    def check(self, spec: Spec) -> None:
        spec.require_bounded_actions("TD3")

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        if self.target_noise == 0 and self.target_noise_clip > 0:
            idle["target_noise_clip"] = "while algo.target_noise is 0: raise that, or remove it"
        if self.target_noise > 0 and (self.target_noise_clip == 0 or self.gamma == 0):
            idle["target_noise"] = "while algo.target_noise_clip or algo.gamma is 0: raise that, or remove it"
        return idle

    def critic_loss(
        self, params: Any, network: nn.Module, batch: ReplayMinibatch, target: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns the sum of the critics' mean squared errors."""
        values = jnp.asarray(network.apply(params, batch.obs, batch.action))
        loss = jnp.square(values - target).mean(axis=1).sum()
        return loss, {"critic_loss": loss, "q_value": values.mean()}

    def actor_loss(
        self, params: Any, network: nn.Module, batch: ReplayMinibatch, value: Callable[..., jax.Array]
    ) -> tuple[jax.Array, Metrics]:
        """Returns the loss of the deterministic policy gradient. `value(obs, action)` is the first critic's."""
        loss = -value(batch.obs, _act(network, params, batch.obs)).mean()
        return loss, {"actor_loss": loss}

    def builtin_network(self, spec: Spec) -> nn.Module:
        return parts.DeterministicActor(self.hidden, spec.action_shape, self.actor_obs, self.layer_norm)

    def value_for_actor(self, values: Sequence[jax.Array]) -> jax.Array:
        return values[0]

    def initial_learner(self, key: jax.Array, policy: Policy) -> Learner:
        def still_step(batch: ReplayMinibatch) -> tuple[Any, Any, Metrics]:
            arguments = policy.network, batch, lambda *_: batch.reward
            return parts.gradient_step(self.actor_loss, optax.set_to_zero(), policy.params, None, *arguments, key=key)

        critic, start = self.initial_critics(key, policy), self.optimizer_at_rate(self.lr).init
        metrics = self.zero_actor_metrics(still_step, policy, key)
        return Learner(critic, start(critic), start(policy.params), (policy.params, critic), jnp.int32(0), metrics)

    def state_with_policy(self, state: OffPolicyState, policy: Policy) -> OffPolicyState:
        learner = state.learner.replace(targets=(policy.params, state.learner.targets[1]))
        return state.replace(policy=policy, learner=learner)

    def exploring_actions(self, state: OffPolicyState, obs: Any, key: jax.Array) -> jax.Array:
        action = state.policy.forward(obs)[0].mode()
        return jnp.clip(action + self.exploration_noise * jax.random.normal(key, action.shape), -1, 1)

    def learn_from_minibatch(
        self, policy: Policy, learner: Learner, batch: ReplayMinibatch, key: jax.Array, lr: jax.Array
    ) -> tuple[Any, Learner, Metrics]:
        optimizer, critics = self.optimizer_at_rate(lr), self.critic_network()
        target_actor, target_critic = learner.targets
        critic_key, actor_key = jax.random.split(parts.stream_key(key, "gradient_steps"))
        noise = self.target_noise * jax.random.normal(key, batch.action.shape)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        next_action = jnp.clip(_act(policy.network, target_actor, batch.next_obs) + noise, -1, 1)
        next_value = self.value_for_target(critics.apply(target_critic, batch.next_obs, next_action), critic_key)
        target = batch.reward + batch.discount * next_value
        arguments = critics, batch, target
        critic, critic_state, metrics = parts.gradient_step(
            self.critic_loss, optimizer, learner.critic, learner.critic_optimizer, *arguments, key=critic_key
        )

        def value(obs: Any, action: jax.Array) -> Any:
            return self.value_for_actor(critics.apply(critic, obs, action))

        def move() -> tuple[Any, Any, Metrics]:
            arguments = policy.network, batch, value
            actor, state, metrics = parts.gradient_step(
                self.actor_loss, optimizer, policy.params, learner.actor_optimizer, *arguments, key=actor_key
            )
            targets = parts.move_target((actor, critic), learner.targets, self.tau)
            return actor, (state, targets), jax.tree.map(jnp.squeeze, metrics)

        before = policy.params, (learner.actor_optimizer, learner.targets), learner.actor_metrics
        moved, waited = self.delayed_actor_step(move, before, learner.waited, self.policy_delay, self.policy_delay - 1)
        actor, (actor_state, targets), actor_metrics = moved
        learner = Learner(critic, critic_state, actor_state, targets, waited, actor_metrics)
        return actor, learner, {**metrics, **actor_metrics}


def _act(network: Any, params: Any, obs: Any) -> jax.Array:
    return network.apply(params, obs)[0].mode()
