"""What PPO and A2C share: an actor and a critic that learn from the latest rollout."""

import abc
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.algorithms.base import Metrics, Pluggable, Spec, Transition, critic_keys, descend
from jaxrl.algorithms.parts import sequences, shards
from jaxrl.algorithms.parts.normalizers import RewardScaler
from jaxrl.algorithms.parts.returns import gae
from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.envs import actions
from jaxrl.networks import own
from jaxrl.networks.actor_critic import OPTIONS, ActorCritic
from jaxrl.networks.flat import flatten
from jaxrl.networks.fused import fusing
from jaxrl.networks.layers import ACTIVATIONS
from jaxrl.networks.recurrent import RecurrentActorCritic, memory_size


class OnPolicyState(struct.PyTreeNode):
    policy: Policy
    optimizer: optax.OptState
    reward_scaler: RewardScaler | None
    rate: jax.Array | None = None
    """The learning rate, where it adapts."""


class Batch(struct.PyTreeNode):
    """Samples to learn from. A loss sees observations normalised as they were when the actions were chosen."""

    obs: Any
    next_obs: Any
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array


class OnPolicy(Pluggable):
    """A subclass gives the loss, the step rule and the samples of each gradient step."""

    gae_lambda: float = setting(0.95, "the advantage's trade of bias (0) for variance (1)", minimum=0, maximum=1)
    entropy_coef: float = setting(0.0, "weight of the entropy bonus")
    value_coef: float = setting(0.5, "weight of the value loss", minimum=0)
    max_grad_norm: float = setting(0.5, "limit on the norm of the whole gradient", above=0)
    log_std_init: float = setting(0.0, "log of the first standard deviation of continuous actions")
    scale_actions: bool = setting(False, "stretch continuous actions from ±1 to the env's bounds, if those are finite")
    normalize_advantage: bool = setting(True, "standardise the advantages in each batch")
    normalize_reward: bool = setting(False, "divide rewards by the spread of the discounted return")
    memory_size: int = setting(0, "units of a GRU that remembers the episode so far; 0 for none", minimum=0)
    sequence_steps: int = setting(16, "steps that a recurrent network's gradient reaches back over", minimum=1)
    activation: str = setting("tanh", "of the hidden layers", choices=tuple(ACTIVATIONS))
    critic_obs: tuple[str, ...] = critic_keys()
    center_images: bool = setting(False, "subtract from each channel of an image its mean over that image")

    @abc.abstractmethod
    def loss(self, params: Any, network: nn.Module, batch: Batch) -> tuple[jax.Array, Metrics]:
        """What a gradient step lowers, and the metrics to log."""

    @abc.abstractmethod
    def _batches(self, key: jax.Array, count: int) -> jax.Array:
        """Indices [gradient steps, batch] into the `count` sequences that this device has of a rollout."""

    def _first_rate(self) -> jax.Array | None:
        """None unless the rate adapts."""
        return None

    def _next_rate(self, rate: jax.Array, metrics: Metrics) -> jax.Array:
        """After a gradient step."""
        return rate

    @property
    def _length(self) -> int:
        """The steps in a sequence. Without a memory, each sample is one."""
        recurrent = memory_size(own.resolve(self.network)) if self.network else self.memory_size
        return min(self.sequence_steps, self.rollout_steps) if recurrent else 1

    def check(self, spec: Spec) -> None:
        if not actions.choices(spec.action_space) and self.scale_actions:
            actions.warn_if_wide(type(self).__name__, spec.action_space, "algo.scale_actions=false")
        if self.network and self.memory_size:
            raise ConfigError("algo.memory_size is for the built-in network: give your own a memory_size instead")
        if self.network and self.critic_obs:
            raise ConfigError("algo.critic_obs is for the built-in network: set algo.critic_obs=[], and pick in yours")
        if self.rollout_steps % self._length:
            raise ConfigError(
                f"algo.rollout_steps={self.rollout_steps} must be a multiple of algo.sequence_steps={self._length}"
            )

    def init(self, key: jax.Array, spec: Spec) -> OnPolicyState:
        choices = actions.choices(spec.action_space)
        shape = (self.hidden, actions.bounds(spec.action_space)[0].shape, choices)
        rest = {name: getattr(self, name) for name in OPTIONS}
        ours = (
            RecurrentActorCritic(*shape, self.memory_size, **rest) if self.memory_size else ActorCritic(*shape, **rest)
        )
        policy = self.make_policy(key, spec, own.resolve(self.network) if self.network else ours, self.scale_actions)
        if self.network:
            policy.check_network(("sample", "log_prob", "entropy"), ())
        elif not choices:
            weights = policy.params["params"]
            weights.get("heads", weights)["log_std"] += self.log_std_init
        scaler = RewardScaler.create(spec.num_envs) if self.normalize_reward else None
        return OnPolicyState(policy, self._optimizer(self.lr).init(policy.params), scaler, self._first_rate())

    @fusing()
    def act(self, state: OnPolicyState, memory: Any, obs: Any, key: jax.Array) -> tuple[jax.Array, Any, Metrics]:
        (distribution, *_), next_memory = state.policy.recall(obs, memory)
        action = distribution.sample(key)
        return action, next_memory, {"log_prob": distribution.log_prob(action), "memory": memory}

    @fusing()
    def update(
        self, state: OnPolicyState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        policy, scaler = state.policy, state.reward_scaler
        if scaler is not None:
            scaler, reward = scaler(rollout.reward, rollout.terminated | rollout.truncated, self.gamma)
            rollout = rollout.replace(reward=reward)
        samples, length = self._samples(policy, rollout), self._length
        batches, memory = self._batches(key, rollout.reward.size // length), rollout.extras.get("memory")
        batches = sequences.samples_of(batches, length, rollout.reward.shape[1]) if length > 1 else batches
        # The user's optimiser may tell the layers apart.
        flat, unflatten = (policy.params, lambda same: same) if self.optimizer else flatten(policy.params)

        def loss(flat: Any, batch: Batch, indices: jax.Array) -> tuple[jax.Array, Metrics]:
            network: Any = policy.network
            if memory is not None:
                steps, ended = indices.reshape(length, -1), (rollout.terminated | rollout.truncated).ravel()
                first = jax.lax.collapse(memory, 0, 2)[steps[0]]
                network = sequences.Unrolled(network, batch.obs, batch.next_obs, first, ended[steps])
            return self.loss(unflatten(flat), network, batch)

        def learn(carry: tuple[Any, Any, Any], indices: jax.Array) -> tuple[tuple[Any, Any, Any], Metrics]:
            (flat, optimizer_state, rate), rule = carry, self._optimizer(self._rate(progress, carry[2]))
            batch = jax.tree.map(lambda leaf: leaf[indices], samples)
            batch = batch.replace(obs=policy.normalize(batch.obs), next_obs=policy.normalize(batch.next_obs))
            flat, optimizer_state, metrics = descend(loss, rule, flat, optimizer_state, batch, indices)
            return (flat, optimizer_state, rate if rate is None else self._next_rate(rate, metrics)), metrics

        (flat, optimizer_state, rate), metrics = jax.lax.scan(learn, (flat, state.optimizer, state.rate), batches)
        # The statistics move only now, so that the update saw the observations as the rollout did.
        policy = policy.replace(params=unflatten(flat)).observe(rollout.obs)
        state = OnPolicyState(policy, optimizer_state, scaler, rate)
        metrics = jax.tree.map(jnp.mean, metrics) | self._rate_metric(self._rate(progress, rate))
        return state, {"explained_variance": _explained(samples), **metrics, "updates": jnp.int32(len(batches))}

    def _samples(self, policy: Policy, rollout: Transition) -> Batch:
        def values(steps: Transition) -> tuple[jax.Array, jax.Array]:
            now, memory = policy.recall(steps.obs, steps.extras.get("memory"))
            return now[1], policy.recall(steps.next_obs, memory)[0][1]  # After a time limit, with the old memory.

        flat = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rollout)
        # The convolutions of a whole rollout at once would take many times its own memory.
        stepwise = any(part.kind == "image" for part in policy.layout.parts)
        both = jax.lax.map(values, rollout) if stepwise else values(flat)
        value, next_value = (one.reshape(rollout.reward.shape) for one in both)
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
        clipping = optax.chain(optax.clip_by_global_norm(self.max_grad_norm), super()._optimizer(lr))
        return clipping if self.optimizer else optax.flatten(clipping)


def _explained(samples: Batch) -> jax.Array:
    """The share of the targets' variance that the values account for; 0 where the targets have none."""
    error, whole = (shards.moments(one)[1] for one in (samples.advantage, samples.target))
    return jnp.where(whole > 1e-12, 1 - error / jnp.maximum(whole, 1e-12), 0)
