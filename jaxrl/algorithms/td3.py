"""Twin delayed DDPG (Fujimoto et al. 2018), with Stable-Baselines3's losses."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.algorithms import contract
from jaxrl.algorithms.base import Metrics, Spec, critic_keys, descend
from jaxrl.algorithms.parts import roles
from jaxrl.algorithms.parts.off_policy import OffPolicy, OffPolicyState
from jaxrl.algorithms.parts.replay import Sample
from jaxrl.algorithms.policy import Policy
from jaxrl.config.fields import setting
from jaxrl.envs import actions
from jaxrl.networks.off_policy import DeterministicActor, TwinCritic


class Learner(struct.PyTreeNode):
    critic: Any = roles.learned()
    critic_optimizer: optax.OptState  # type: ignore[misc]
    actor_optimizer: optax.OptState  # type: ignore[misc]
    targets: tuple[Any, Any] = roles.learned()
    """Of the actor and the critic."""
    waited: jax.Array = roles.counter()
    """Gradient steps since the actor's last."""
    actor_metrics: Metrics  # type: ignore[misc]
    """Of the actor's last step."""


class TD3(OffPolicy):
    """TD3 for bounded continuous actions. In a `Trainer`, settings that are left out come from the preset."""

    lr: float = 1e-3
    hidden: tuple[int, ...] = (400, 300)
    exploration_noise: float = setting(0.1, "spread of the noise on actions, whose range is taken as ±1", minimum=0)
    target_noise: float = setting(0.2, "spread of the noise on the target's actions", minimum=0)
    target_noise_clip: float = setting(0.5, "limit on that noise", minimum=0)
    policy_delay: int = setting(2, "gradient steps of the critic for each of the actor and the targets", minimum=1)
    critic_obs: tuple[str, ...] = critic_keys()

    _continuous_only = True

    def check(self, spec: Spec) -> None:
        actions.require("TD3", spec.action_space, "bounded Box")
        actions.warn_if_wide("TD3", spec.action_space, "algo=ppo with algo.scale_actions=false")

    def critic_loss(
        self, params: Any, network: nn.Module, batch: Sample, target: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The sum of both critics' mean squared errors."""
        values = jnp.asarray(network.apply(params, batch.obs, batch.action))
        loss = jnp.square(values - target).mean(axis=1).sum()
        return loss, {"critic_loss": loss, "q_value": values.mean()}

    def actor_loss(
        self, params: Any, network: nn.Module, batch: Sample, value: Callable[..., jax.Array]
    ) -> tuple[jax.Array, Metrics]:
        """The deterministic policy gradient. `value(obs, action)` is the first critic's."""
        loss = -value(batch.obs, _act(network, params, batch.obs)).mean()
        return loss, {"actor_loss": loss}

    def _network(self, spec: Spec) -> nn.Module:
        return DeterministicActor(self.hidden, actions.bounds(spec.action_space)[0].shape, self.actor_obs)

    @property
    def _twins(self) -> TwinCritic:
        return TwinCritic(self.hidden, self.critic_obs)

    def _learner(self, key: jax.Array, policy: Policy) -> Learner:
        obs, action, one = policy.example(), policy.to_env.low[None], jnp.ones(1)
        critic, start = self._twins.init(key, obs, action), self._optimizer(self.lr).init
        batch = Sample(obs, action, one, one, obs)
        _, metrics = contract.loss(self.actor_loss(policy.params, policy.network, batch, lambda *_: one))
        metrics = jax.tree.map(jnp.zeros_like, contract.scalars(metrics))
        return Learner(critic, start(critic), start(policy.params), (policy.params, critic), jnp.int32(0), metrics)

    def _with_policy(self, state: OffPolicyState, policy: Policy) -> OffPolicyState:
        learner = state.learner.replace(targets=(policy.params, state.learner.targets[1]))
        return state.replace(policy=policy, learner=learner)

    def _explore(self, state: OffPolicyState, obs: Any, key: jax.Array) -> jax.Array:
        action = state.policy.forward(obs)[0].mode()
        return jnp.clip(action + self.exploration_noise * jax.random.normal(key, action.shape), -1, 1)

    def _learn(
        self, policy: Policy, learner: Learner, batch: Sample, key: jax.Array, lr: jax.Array
    ) -> tuple[Any, Learner, Metrics]:
        rule, twins, (target_actor, target_critic) = self._optimizer(lr), self._twins, learner.targets
        noise = self.target_noise * jax.random.normal(key, batch.action.shape)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        next_action = jnp.clip(_act(policy.network, target_actor, batch.next_obs) + noise, -1, 1)
        target = batch.reward + batch.discount * jnp.minimum(*twins.apply(target_critic, batch.next_obs, next_action))
        critic, critic_state, metrics = descend(
            self.critic_loss, rule, learner.critic, learner.critic_optimizer, twins, batch, target
        )

        def value(obs: Any, action: jax.Array) -> Any:
            return twins.apply(critic, obs, action)[0]

        def move_actor(actor: Any, state: Any, targets: Any, _: Metrics) -> tuple[Any, Any, Any, Metrics]:
            actor, state, metrics = descend(self.actor_loss, rule, actor, state, policy.network, batch, value)
            metrics = contract.scalars(metrics)
            return actor, state, optax.incremental_update((actor, critic), targets, self.tau), metrics

        waited = (learner.waited + 1) % self.policy_delay
        before = (policy.params, learner.actor_optimizer, learner.targets, learner.actor_metrics)
        actor, actor_state, targets, actor_metrics = jax.lax.cond(waited == 0, move_actor, lambda *same: same, *before)
        learner = Learner(critic, critic_state, actor_state, targets, waited, actor_metrics)
        return actor, learner, {**metrics, **actor_metrics}


def _act(network: Any, params: Any, obs: Any) -> jax.Array:
    return network.apply(params, obs)[0].mode()
