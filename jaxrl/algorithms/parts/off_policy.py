"""What SAC, TD3 and DQN share: a replay buffer, a warm-up of random actions, and gradient steps on samples."""

import abc
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.algorithms import contract
from jaxrl.algorithms.base import Metrics, Pluggable, Spec, Transition
from jaxrl.algorithms.parts import roles, shards
from jaxrl.algorithms.parts.replay import Replay, Sample
from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.envs import actions
from jaxrl.networks import own
from jaxrl.networks.fused import fusing
from jaxrl.networks.recurrent import memory_size


class OffPolicyState(struct.PyTreeNode):
    policy: Policy
    learner: Any
    """The algorithm's other networks and its optimisers."""
    replay: Replay
    warm_up: jax.Array = roles.counter()
    """Env steps left until learning starts. It stops at −1, so it cannot wrap."""


class OffPolicy(Pluggable):
    """A subclass gives the policy's network, how it explores, and one gradient step."""

    hidden: tuple[int, ...] = (256, 256)
    buffer_size: int = setting(1_000_000, "env steps that the replay buffer holds", minimum=1, maximum=2**30)
    learning_starts: int = setting(100, "env steps of random actions before the first update", minimum=0)
    batch_size: int = setting(256, "samples in one gradient step", minimum=1)
    gradient_steps: int = setting(1, "gradient steps after each rollout, whatever num_envs is", minimum=1)
    n_steps: int = setting(1, "rewards summed before the target's value takes over", minimum=1, maximum=1000)
    tau: float = setting(0.005, "how far a target network moves to its source at a time", above=0, maximum=1)

    _samples_with: ClassVar[tuple[str, ...]] = ()
    """The methods beside `mode` that the policy's distribution needs."""

    @abc.abstractmethod
    def _network(self, spec: Spec) -> nn.Module:
        """The policy's network."""

    @abc.abstractmethod
    def _learner(self, key: jax.Array, policy: Policy) -> Any:
        """The first `OffPolicyState.learner`."""

    @abc.abstractmethod
    def _explore(self, state: OffPolicyState, obs: Any, key: jax.Array) -> jax.Array:
        """Actions for a batch of raw observations, once the warm-up is over."""

    @abc.abstractmethod
    def _learn(
        self, policy: Policy, learner: Any, batch: Sample, key: jax.Array, lr: jax.Array
    ) -> tuple[Any, Any, Metrics]:
        """One gradient step. Returns the policy's new parameters, the new learner and the metrics."""

    def init(self, key: jax.Array, spec: Spec) -> OffPolicyState:
        policy_key, learner_key = jax.random.split(key)
        network = own.resolve(self.network) if self.network else self._network(spec)
        if memory_size(network):
            raise ConfigError(f"{type(self).__name__} takes no recurrent network: use algo=ppo or algo=a2c")
        policy = self.make_policy(policy_key, spec, network, scale_actions=True)
        if self.network:
            values = actions.choices(spec.action_space) if policy.to_env.kind == "count" else None
            policy.check_network(self._samples_with, values)
        to_env, layout, steps = policy.to_env, policy.layout, (self.rollout_steps, spec.num_envs)
        obs, flags = layout.map(lambda part: jnp.zeros(steps + part.shape, part.dtype)), jnp.zeros(steps, bool)
        action = jnp.zeros(steps + to_env.low.shape, to_env.low.dtype)
        example = Transition(obs, action, None, jnp.zeros(steps), obs, flags, flags)
        replay = Replay.create(example, -(-self.buffer_size // shards.count()))
        return OffPolicyState(policy, self._learner(learner_key, policy), replay, jnp.int32(self.learning_starts))

    @fusing()
    def act(self, state: OffPolicyState, memory: None, obs: Any, key: jax.Array) -> tuple[jax.Array, None, None]:
        explore_key, random_key = jax.random.split(key)
        action = self._explore(state, obs, explore_key)
        return jnp.where(state.warm_up > 0, random_actions(random_key, state.policy, len(action)), action), memory, None

    @fusing()
    def update(
        self, state: OffPolicyState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[OffPolicyState, Metrics]:
        replay, policy, lr = state.replay.add(rollout), state.policy.observe(rollout.obs), self._rate(progress)
        warm_up = jnp.maximum(state.warm_up - rollout.reward.size * shards.count(), -1)

        @jax.jit  # Traced once, for the metrics' shapes and for the loop.
        def learn(index: jax.Array, params: Any, learner: Any) -> tuple[Any, Any, Metrics]:
            sample_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            batch = replay.sample(sample_key, self.batch_size // shards.count(), self.n_steps, self.gamma)
            batch = batch.replace(obs=policy.normalize(batch.obs), next_obs=policy.normalize(batch.next_obs))
            params, learner, metrics = self._learn(policy.replace(params=params), learner, batch, learn_key, lr)
            return params, learner, contract.scalars(metrics)

        def add_up(index: jax.Array, carry: tuple[Any, Any, Metrics]) -> tuple[Any, Any, Metrics]:
            params, learner, metrics = learn(index, *carry[:2])
            return params, learner, jax.tree.map(lambda mean, new: mean + new / self.gradient_steps, carry[2], metrics)

        # The warm-up is a loop of no steps. A `cond` would run both of its branches under `vmap`.
        updates, start = jnp.where(warm_up < 0, self.gradient_steps, 0), (policy.params, state.learner)
        # Without `jit`, a breakpoint should meet values.
        shapes = learn if jax.config.jax_disable_jit else learn.eval_shape  # type: ignore[attr-defined]
        zeros = jax.tree.map(lambda _: jnp.float32(0), shapes(jnp.int32(0), *start)[2])
        params, learner, metrics = jax.lax.fori_loop(jnp.int32(0), updates, add_up, (*start, zeros))
        state = OffPolicyState(policy.replace(params=params), learner, replay, warm_up)
        return state, {**metrics, **self._rate_metric(lr), "updates": updates}

    def _after_restart(self, state: OffPolicyState) -> OffPolicyState:
        return state.replace(replay=state.replay.cut())

    def _warmed_up(self, state: OffPolicyState) -> OffPolicyState:
        return state.replace(warm_up=jnp.minimum(state.warm_up, -1))


def random_actions(key: jax.Array, policy: Policy, count: int) -> jax.Array:
    """Uniform over the env's actions, in the algorithm's units."""
    to_env = policy.to_env
    if to_env.kind == "count":
        return jax.random.randint(key, (count, *to_env.low.shape), 0, to_env.high - to_env.low + 1)
    return jax.random.uniform(key, (count, *to_env.low.shape), minval=-1, maxval=1)
