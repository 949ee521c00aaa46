"""What PPO and A2C share: an actor and a critic that learn from the latest rollout."""

import abc
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.algorithms import shards
from jaxrl.algorithms.base import Algorithm, Metrics, Spec, Transition, descend
from jaxrl.algorithms.normalizers import RewardScaler
from jaxrl.algorithms.policy import Policy
from jaxrl.algorithms.returns import gae
from jaxrl.config.fields import setting
from jaxrl.envs import actions
from jaxrl.envs.observations import Layout
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.flat import flatten
from jaxrl.networks.fused import fusing


class OnPolicyState(struct.PyTreeNode):
    policy: Policy
    optimizer: optax.OptState
    reward_scaler: RewardScaler | None


class Batch(struct.PyTreeNode):
    """Samples to learn from. A loss sees observations normalised as they were when the actions were chosen."""

    obs: Any
    next_obs: Any
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array


class OnPolicy(Algorithm):
    """A subclass gives the loss, the optimiser and the samples of each gradient step."""

    gae_lambda: float = setting(0.95, "the advantage's trade of bias (0) for variance (1)", minimum=0, maximum=1)
    entropy_coef: float = setting(0.0, "weight of the entropy bonus")
    value_coef: float = setting(0.5, "weight of the value loss", minimum=0)
    max_grad_norm: float = setting(0.5, "limit on the norm of the whole gradient", above=0)
    log_std_init: float = setting(0.0, "log of the first standard deviation of continuous actions")
    scale_actions: bool = setting(False, "stretch continuous actions from ±1 to the env's bounds, if those are finite")
    normalize_advantage: bool = setting(True, "standardise the advantages in each batch")
    normalize_reward: bool = setting(False, "divide rewards by the spread of the discounted return")

    @abc.abstractmethod
    def loss(self, params: Any, network: nn.Module, batch: Batch) -> tuple[jax.Array, Metrics]:
        """What a gradient step lowers, and the metrics to log."""

    @abc.abstractmethod
    def _batches(self, key: jax.Array, count: int) -> jax.Array:
        """Indices [gradient steps, batch] into the `count` samples that this device has of a rollout."""

    @abc.abstractmethod
    def _step_rule(self, lr: Any) -> optax.GradientTransformation:
        """The optimiser that takes the clipped gradient."""

    def check(self, spec: Spec) -> None:
        actions.bounds(spec.action_space)

    def init(self, key: jax.Array, spec: Spec) -> OnPolicyState:
        to_env = actions.ActionMap.create(spec.action_space, self.scale_actions)
        layout = Layout.from_space(spec.observation_space)
        network = ActorCritic(self.hidden, to_env.low.shape, actions.choices(spec.action_space))
        policy = Policy.create(key, network, layout, to_env, self.normalize_obs)
        if not network.choices:
            policy.params["params"]["log_std"] += self.log_std_init
        scaler = RewardScaler.create(spec.num_envs) if self.normalize_reward else None
        return OnPolicyState(policy, self._optimizer(self.lr).init(policy.params), scaler)

    @fusing()
    def act(self, state: OnPolicyState, memory: None, obs: Any, key: jax.Array) -> tuple[jax.Array, None, Metrics]:
        distribution, _ = state.policy.forward(obs)
        action = distribution.sample(key)
        return action, memory, {"log_prob": distribution.log_prob(action)}

    @fusing()
    def update(
        self, state: OnPolicyState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        policy, scaler, lr = state.policy, state.reward_scaler, self._rate(progress)
        if scaler is not None:
            scaler, reward = scaler(rollout.reward, rollout.terminated | rollout.truncated, self.gamma)
            rollout = rollout.replace(reward=reward)
        samples, batches = self._samples(policy, rollout), self._batches(key, rollout.reward.size)
        flat, unflatten = flatten(policy.params)

        def loss(flat: Any, batch: Batch) -> tuple[jax.Array, Metrics]:
            return self.loss(unflatten(flat), policy.network, batch)

        def learn(carry: tuple[Any, Any], indices: jax.Array) -> tuple[tuple[Any, Any], Metrics]:
            batch = jax.tree.map(lambda leaf: leaf[indices], samples)
            batch = batch.replace(obs=policy.normalize(batch.obs), next_obs=policy.normalize(batch.next_obs))
            flat, optimizer_state, metrics = descend(loss, self._optimizer(lr), *carry, batch)
            return (flat, optimizer_state), metrics

        (flat, optimizer_state), metrics = jax.lax.scan(learn, (flat, state.optimizer), batches)
        # The statistics move only now, so that the update saw the observations as the rollout did.
        state = OnPolicyState(policy.replace(params=unflatten(flat)).observe(rollout.obs), optimizer_state, scaler)
        return state, {**jax.tree.map(jnp.mean, metrics), "lr": lr, "updates": jnp.int32(len(batches))}

    def _samples(self, policy: Policy, rollout: Transition) -> Batch:
        flat = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rollout)
        value, next_value = (policy.forward(obs)[1].reshape(rollout.reward.shape) for obs in (flat.obs, flat.next_obs))
        advantage = gae(
            rollout.reward, value, next_value, rollout.terminated, rollout.truncated, self.gamma, self.gae_lambda
        )
        target = (advantage + value).ravel()
        return Batch(flat.obs, flat.next_obs, flat.action, flat.extras["log_prob"], advantage.ravel(), target)

    def _advantage(self, batch: Batch) -> jax.Array:
        size = len(batch.advantage) * shards.count()
        if not self.normalize_advantage or size == 1:
            return batch.advantage
        centred = batch.advantage - shards.mean(batch.advantage.mean())
        return centred / (jnp.sqrt(shards.total(jnp.square(centred).sum()) / (size - 1)) + 1e-8)

    def _after_restart(self, state: OnPolicyState) -> OnPolicyState:
        scaler = state.reward_scaler
        return state.replace(reward_scaler=scaler and scaler.replace(returns=jnp.zeros_like(scaler.returns)))

    def _optimizer(self, lr: Any) -> optax.GradientTransformation:
        return optax.flatten(optax.chain(optax.clip_by_global_norm(self.max_grad_norm), self._step_rule(lr)))
