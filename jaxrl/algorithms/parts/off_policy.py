"""The base of SAC, TD3 and DQN: a replay buffer, a warm-up of random actions, and gradient steps on minibatches."""

import abc
import functools
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.algorithms import contract
from jaxrl.algorithms.base import Metrics, Spec, Transition, UpdateSizes
from jaxrl.algorithms.parts import optimizers, roles, shards
from jaxrl.algorithms.parts.gradient_algorithm import GradientAlgorithm
from jaxrl.algorithms.parts.loops import shapes_of
from jaxrl.algorithms.parts.masks import random_actions
from jaxrl.algorithms.parts.outliers import RewardCap
from jaxrl.algorithms.parts.replay import ReplayBuffer, ReplayMinibatch
from jaxrl.algorithms.policy import Policy
from jaxrl.algorithms.schedules.counting import scheduled
from jaxrl.algorithms.schedules.schedule import Schedule
from jaxrl.config.fields import setting
from jaxrl.networks.fused import use_kernels


class OffPolicyState(struct.PyTreeNode):
    """The state of an `OffPolicy` algorithm. `learner` holds the networks beside the policy, and the optimisers.

    `warm_up` counts the env steps that are left until learning starts. It stops at −1, so that it cannot wrap.

    >>> jaxrl.DQN(hidden=(), buffer_size=80).init(key, spec).replay.steps.obs.shape
    (40, 2, 4)
    """

    policy: Policy
    learner: Any
    replay: ReplayBuffer
    warm_up: jax.Array = roles.counter_field()
    reward_cap: RewardCap | None = struct.field(default=None, kw_only=True)
    variant: Any = struct.field(default=None, kw_only=True)
    """Any pytree that a subclass keeps. `update` passes it on unchanged."""


class OffPolicy(GradientAlgorithm):
    """The base of an algorithm that learns from a replay buffer. A subclass writes the four abstract methods.

    The base acts at random until `learning_starts`, stores each rollout, and then calls `learn_from_minibatch` on
    `gradient_steps` minibatches. Continuous actions lie in ±1, and are scaled to the env's bounds.

    >>> class Greedy(jaxrl.DQN):
    ...     def exploring_actions(self, state, obs, key):
    ...         return state.policy.forward(obs)[0].mode()
    >>> algo = Greedy(hidden=(), buffer_size=80)
    >>> algo.act(algo.init(key, spec), None, jnp.zeros((2, 4)), key)[0].shape
    (2,)
    """

    hidden: tuple[int, ...] = (256, 256)
    buffer_size: int = setting(1_000_000, "env steps that the replay buffer holds", minimum=1, maximum=2**30)
    learning_starts: int = setting(100, "env steps of random actions before the first update", minimum=0)
    batch_size: int = setting(256, "samples in one gradient step", minimum=1)
    gradient_steps: int = setting(1, "gradient steps after each rollout, whatever num_envs is", minimum=1)
    n_steps: int = setting(1, "rewards summed before the target's value takes over", minimum=1, maximum=1000)
    tau: float = setting(0.005, "how far a target network moves to its source at a time", above=0, maximum=1)
    replay_reward_scale: float = setting(1.0, "a factor on sampled rewards, to bring values nearer to 1", above=0)
    kernel_decay: float = setting(0.0, optimizers.ABOUT_DECAY, minimum=0)
    decay_last_layer: bool = setting(True, "let kernel_decay shrink the last dense layer of each module too")

    distribution_methods: ClassVar[tuple[str, ...]] = ()
    """A user's own network is refused unless its distribution has these methods, and `mode`."""

    @abc.abstractmethod
    def builtin_network(self, spec: Spec) -> nn.Module:
        """Returns the policy's network for when the user gives none."""

    @abc.abstractmethod
    def initial_learner(self, key: jax.Array, policy: Policy) -> Any:
        """Returns the first `OffPolicyState.learner`."""

    @abc.abstractmethod
    def exploring_actions(self, state: OffPolicyState, obs: Any, key: jax.Array) -> jax.Array:
        """Returns the actions for a batch of raw observations, once the warm-up is over."""

    @abc.abstractmethod
    def learn_from_minibatch(
        self, policy: Policy, learner: Any, batch: ReplayMinibatch, key: jax.Array, lr: jax.Array
    ) -> tuple[Any, Any, Metrics]:
        """Takes one gradient step on a minibatch whose observations are already normalised.

        Returns the policy's new parameters, the new learner and scalar metrics.
        """

    def init(self, key: jax.Array, spec: Spec) -> OffPolicyState:
        policy_key, learner_key = jax.random.split(key)
        policy = self.own_or_builtin_policy(policy_key, spec, self.builtin_network, self.distribution_methods)
        replay = ReplayBuffer.create(Transition.zeros(policy, self.rollout_steps, spec.num_envs), self.buffer_size)
        learner = self.initial_learner(learner_key, policy)
        cap = RewardCap.create() if self.cap_outliers else None
        return OffPolicyState(policy, learner, replay, jnp.int32(self.learning_starts), reward_cap=cap)

    @use_kernels()
    def act(self, state: OffPolicyState, memory: None, obs: Any, key: jax.Array) -> tuple[jax.Array, None, None]:
        explore_key, random_key = jax.random.split(key)
        action = self.exploring_actions(state, obs, explore_key)
        at_random = random_actions(random_key, state.policy, len(action), state.policy.action_mask(obs))
        return jnp.where(state.warm_up > 0, at_random, action), memory, None

    @use_kernels()
    def update(
        self, state: OffPolicyState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[OffPolicyState, Metrics]:
        replay, policy, lr = state.replay.add(rollout), state.policy.observe(rollout.obs), self.lr_at_progress(progress)
        warm_up = jnp.maximum(state.warm_up - rollout.reward.size * shards.device_count(), -1)
        cap = state.reward_cap and state.reward_cap.update(rollout.reward, rollout.done, rollout.terminated)

        @jax.jit  # This lets one trace serve both for the metrics' shapes and for the loop.
        def learn(index: jax.Array, params: Any, learner: Any) -> tuple[Any, Any, Metrics]:
            sample_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            batch = replay.sample(sample_key, self.batch_size, self.n_steps, self.gamma, cap)
            batch = batch.replace(obs=policy.normalize(batch.obs), next_obs=policy.normalize(batch.next_obs))
            batch = batch.replace(reward=self.replay_reward_scale * batch.reward)
            params, learner, metrics = self.learn_from_minibatch(
                policy.replace(params=params), learner, batch, learn_key, lr
            )
            return params, learner, contract.scalars(metrics)

        def add_up(index: jax.Array, carry: tuple[Any, Any, Metrics]) -> tuple[Any, Any, Metrics]:
            params, learner, metrics = learn(index, *carry[:2])
            return params, learner, jax.tree.map(lambda mean, new: mean + new / self.gradient_steps, carry[2], metrics)

        # The warm-up is a loop of no steps. A `cond` would run both of its branches under `vmap`.
        updates, start = jnp.where(warm_up < 0, self.gradient_steps, 0), (policy.params, state.learner)
        zeros = jax.tree.map(lambda _: jnp.float32(0), shapes_of(learn, jnp.int32(0), *start)[2])
        params, learner, metrics = jax.lax.fori_loop(jnp.int32(0), updates, add_up, (*start, zeros))
        state = state.replace(policy=policy.replace(params=params), learner=learner, replay=replay, warm_up=warm_up)
        return state.replace(reward_cap=cap), {**metrics, **self.metrics_of_lr(lr), "updates": updates}

    def optimizer_at_rate(self, lr: Any) -> optax.GradientTransformation:
        if isinstance(lr, Schedule):
            return scheduled(functools.partial(OffPolicy.optimizer_at_rate, self), lr)
        rate = self.lr if callable(lr) else lr  # A subclass may hand optax a function of its own.
        return optimizers.with_kernel_decay(
            super().optimizer_at_rate(lr), rate * self.kernel_decay, self.decay_last_layer
        )

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        if self.kernel_decay == 0:
            idle["decay_last_layer"] = "without algo.kernel_decay: add that, or remove it"
        if self.gamma == 0:
            idle |= dict.fromkeys(["n_steps", "tau"], "while algo.gamma is 0, since nothing later counts: remove it")
        return idle

    def sizes_of_update(self) -> UpdateSizes:
        return UpdateSizes(self.batch_size, gradient_steps=self.gradient_steps, buffer_size=self.buffer_size)

    def state_after_restart(self, state: OffPolicyState) -> OffPolicyState:
        return state.replace(replay=state.replay.cut())

    def state_after_warm_up(self, state: OffPolicyState) -> OffPolicyState:
        return state.replace(warm_up=jnp.minimum(state.warm_up, -1))
