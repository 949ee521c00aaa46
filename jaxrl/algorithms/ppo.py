"""Proximal policy optimisation (Schulman et al. 2017), with Stable-Baselines3's losses and defaults."""

from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from gymnasium import spaces

from jaxrl.algorithms.base import Algorithm, Metrics, Spec, Transition
from jaxrl.algorithms.normalizers import Moments, RewardScaler
from jaxrl.algorithms.policy import Policy
from jaxrl.algorithms.returns import gae
from jaxrl.algorithms.shuffle import permutations
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.networks.actor_critic import ActorCritic


class PPOState(struct.PyTreeNode):
    policy: Policy
    optimizer: optax.OptState
    reward_scaler: RewardScaler | None


class Batch(struct.PyTreeNode):
    """Samples to learn from. Observations are normalised as they were when the actions were chosen."""

    obs: jax.Array
    next_obs: jax.Array
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array


class PPO(Algorithm):
    """PPO for continuous and discrete actions. In a `Trainer`, settings that are left out come from the preset."""

    lr: float = setting(3e-4, "Adam's learning rate", minimum=0)
    anneal_lr: bool = setting(False, "lower the rate linearly to zero over the run")
    gamma: float = setting(0.99, "discount factor", minimum=0, maximum=1)
    gae_lambda: float = setting(
        0.95, "the advantage estimate's trade of bias (0) for variance (1)", minimum=0, maximum=1
    )
    clip_range: float = setting(0.2, "how far an action's probability ratio may move from 1", above=0)
    entropy_coef: float = setting(0.0, "weight of the entropy bonus")
    value_coef: float = setting(0.5, "weight of the value loss", minimum=0)
    max_grad_norm: float = setting(0.5, "limit on the norm of the whole gradient", above=0)
    log_std_init: float = setting(0.0, "log of the first standard deviation of continuous actions")
    hidden: tuple[int, ...] = setting((64, 64), "layer widths of the actor and of the critic", minimum=1)
    rollout_steps: int = setting(2048, "steps of each env between updates", minimum=1)
    batch_size: int = setting(64, "samples in one gradient step", minimum=1)
    epochs: int = setting(10, "passes over each rollout", minimum=1)
    normalize_advantage: bool = setting(True, "standardise the advantages in each batch")
    normalize_obs: bool = setting(False, "standardise each dimension of the observation")
    normalize_reward: bool = setting(False, "divide rewards by the spread of the discounted return")

    def check(self, spec: Spec) -> None:
        actions = spec.action_space
        if not isinstance(spec.observation_space, spaces.Box):
            raise ConfigError(f"PPO needs Box observations, and this env has {type(spec.observation_space).__name__}")
        if not (isinstance(actions, spaces.Box) or (isinstance(actions, spaces.Discrete) and actions.start == 0)):
            raise ConfigError(f"PPO needs Box actions or Discrete ones that start at 0, and this env has {actions}")
        if self.batch_size > spec.num_envs * self.rollout_steps:
            raise ConfigError(
                f"algo.batch_size={self.batch_size} is larger than the rollout of {spec.num_envs * self.rollout_steps}"
                f" samples (num_envs={spec.num_envs} times algo.rollout_steps={self.rollout_steps}):"
                " lower it, or raise one of those"
            )

    def init(self, key: jax.Array, spec: Spec) -> PPOState:
        obs_shape, actions = spec.observation_space.shape, spec.action_space
        assert obs_shape is not None and isinstance(actions, spaces.Box | spaces.Discrete)
        if isinstance(actions, spaces.Box):
            network = ActorCritic(self.hidden, actions.shape, discrete=False)
            bounds = (jnp.asarray(actions.low, jnp.float32), jnp.asarray(actions.high, jnp.float32))
        else:
            network, bounds = ActorCritic(self.hidden, (int(actions.n),), discrete=True), None
        params: Any = network.init(key, jnp.zeros((1, *obs_shape), jnp.float32))
        if not network.discrete:
            params["params"]["log_std"] += self.log_std_init
        policy = Policy(network, obs_shape, params, Moments.create(obs_shape) if self.normalize_obs else None, bounds)
        scaler = RewardScaler.create(spec.num_envs) if self.normalize_reward else None
        return PPOState(policy, self._optimizer(self.lr).init(params), scaler)

    def act(self, state: PPOState, memory: None, obs: jax.Array, key: jax.Array) -> tuple[jax.Array, None, Metrics]:
        distribution, _ = state.policy.forward(obs)
        action = distribution.sample(key)
        return action, memory, {"log_prob": distribution.log_prob(action)}

    def loss(self, params: Any, network: nn.Module, batch: Batch) -> tuple[jax.Array, Metrics]:
        """The clipped objective (equation 9 of the paper), negated."""
        outputs: Any = network.apply(params, batch.obs)
        distribution, value = outputs
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        chex.assert_equal_shape([log_ratio, value, batch.advantage, batch.target])
        advantage = batch.advantage
        if self.normalize_advantage and len(advantage) > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std(ddof=1) + 1e-8)
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        policy_loss = -jnp.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = jnp.square(value - batch.target).mean()
        entropy = distribution.entropy().mean()
        return policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": (ratio != clipped).mean(),
        }

    def update(
        self, state: PPOState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[PPOState, Metrics]:
        policy, scaler = state.policy, state.reward_scaler
        if scaler is not None:
            scaler, reward = scaler(rollout.reward, rollout.terminated | rollout.truncated, self.gamma)
            rollout = rollout.replace(reward=reward)
        samples = self._samples(policy, rollout)
        lr = self.lr * (1 - progress) if self.anneal_lr else jnp.asarray(self.lr)
        optimizer = self._optimizer(lr)

        def learn(carry: tuple[Any, Any], indices: jax.Array) -> tuple[tuple[Any, Any], Metrics]:
            params, optimizer_state = carry
            batch = jax.tree.map(lambda leaf: leaf[indices], samples)
            gradient, metrics = jax.grad(self.loss, has_aux=True)(params, policy.network, batch)
            updates, optimizer_state = optimizer.update(gradient, optimizer_state)
            return (optax.apply_updates(params, updates), optimizer_state), metrics

        batches = self._shuffled_batches(key, len(samples.obs))
        (params, optimizer_state), metrics = jax.lax.scan(learn, (policy.params, state.optimizer), batches)
        # The statistics move only now, so that the update saw the observations as the rollout did.
        moments = policy.obs_moments and policy.obs_moments.update(jax.lax.collapse(rollout.obs, 0, 2))
        state = PPOState(policy.replace(params=params, obs_moments=moments), optimizer_state, scaler)
        return state, {**jax.tree.map(jnp.mean, metrics), "lr": lr}

    def _samples(self, policy: Policy, rollout: Transition) -> Batch:
        flat = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rollout)
        value, next_value = (policy.forward(obs)[1].reshape(rollout.reward.shape) for obs in (flat.obs, flat.next_obs))
        advantage = gae(
            rollout.reward, value, next_value, rollout.terminated, rollout.truncated, self.gamma, self.gae_lambda
        )
        obs, next_obs = policy.normalize(flat.obs), policy.normalize(flat.next_obs)
        return Batch(
            obs, next_obs, flat.action, flat.extras["log_prob"], advantage.ravel(), (advantage + value).ravel()
        )

    def _shuffled_batches(self, key: jax.Array, count: int) -> jax.Array:
        """Indices [batches, batch_size] for all epochs. Samples that fill no batch sit out that epoch."""
        orders = permutations(key, self.epochs, count)
        return orders[:, : count - count % self.batch_size].reshape(-1, self.batch_size)

    def _optimizer(self, lr: Any) -> optax.GradientTransformation:
        return optax.flatten(optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optax.adam(lr, eps=1e-5)))
