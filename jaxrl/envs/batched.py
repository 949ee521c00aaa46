"""The batched, auto-resetting env that the driver sees, and the wrapper that makes one of any pure env."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.configurable.tracing import explained, is_ours
from jaxrl.envs import nonfinite, out_of_space
from jaxrl.envs.base import Env, RepeatedStep, TimeStep
from jaxrl.envs.observations import Layout
from jaxrl.envs.simulated import Simulated
from jaxrl.envs.wrappers.jax_wrapper import bare


class BatchState(struct.PyTreeNode):
    """Envs in mid-episode. Every leaf has the env axis first."""

    inner: Any
    obs: Any
    episode_return: jax.Array
    episode_length: jax.Array


class Episodes(struct.PyTreeNode):
    """For each env, the return and length of the episode that a step ended. They are zero if it ended none."""

    total_reward: jax.Array
    length: jax.Array
    nonfinite: jax.Array
    """Whether the step was not finite. Its episode is then not whole."""
    metrics: dict[str, jax.Array]
    """All that is logged of the step, in float32. It is zero where `nonfinite`."""
    last_metrics: dict[str, jax.Array]
    """The metrics of the env's own latest step, also where no episode ended. They mean nothing where `nonfinite`."""
    nonfinite_start: jax.Array
    """Whether the next episode's first observation was not finite, so that the last one stands in for it."""
    strays: dict[str, jax.Array]
    """Values of the whole batch that left their space, from `out_of_space.strays`. Built-in envs are not checked."""


class Batched(struct.PyTreeNode, abc.ABC):
    """`num_envs` instances of an env. Each starts afresh, from a new random state, when its episode ends."""

    env: Any
    num_envs: int = struct.field(pytree_node=False)

    @abc.abstractmethod
    def _reset(self, key: jax.Array) -> tuple[Any, Any]:
        """Returns the first states and observations."""

    @abc.abstractmethod
    def _step(self, key: jax.Array, inner: Any, action: jax.Array) -> tuple[Any, TimeStep, tuple[Any, Any]]:
        """Returns the next states, the time steps, and the states and observations that would start new episodes."""

    def _return_after(self, state: BatchState, timestep: TimeStep) -> jax.Array:
        """Returns each episode's return with this step, as `_step` gave it."""
        return state.episode_return + timestep.reward.astype(jnp.float32)

    def _metrics(self, timestep: TimeStep) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """Returns the metrics of a step as `_step` gave it, and those of the last of the env's own steps in it."""
        return timestep.metrics, timestep.last_metrics if isinstance(timestep, RepeatedStep) else timestep.metrics

    @property
    def limits(self) -> nonfinite.Limits:
        return nonfinite.Limits.create(self.env.observation_space, isinstance(bare(self.env), Simulated))

    def reset(self, key: jax.Array) -> BatchState:
        return self._fresh(*self._reset(key))

    def step(self, key: jax.Array, state: BatchState, action: jax.Array) -> tuple[BatchState, TimeStep, Episodes]:
        """Steps every env. Where an episode ends, the time step keeps its last observation and the state is new.

        A step whose observation or reward is not finite is replaced by a truncation on the spot with no reward. As a
        termination it would teach the policy to seek or avoid the fault.
        """
        inner, timestep, restart = self._step(key, state.inner, action)
        given, limits = timestep.obs, self.limits
        obs = self._cast(given)
        sound = limits.allow(obs, timestep.reward.astype(jnp.float32))
        episode_return = jnp.where(sound, self._return_after(state, timestep), state.episode_return)
        metrics, last_metrics = self._metrics(timestep)
        timestep = TimeStep(
            obs=where_each(sound, obs, state.obs),
            reward=jnp.where(sound, timestep.reward, 0).astype(jnp.float32),
            terminated=jnp.logical_and(timestep.terminated, sound),
            truncated=jnp.logical_or(timestep.truncated, ~sound),
            metrics=zero_unless(sound, timestep.metrics),
        )
        done = timestep.terminated | timestep.truncated
        going = BatchState(inner, timestep.obs, episode_return, state.episode_length + 1)
        fresh, nonfinite_start, strays = self._fresh(*restart), jnp.zeros_like(done), {}
        # Built-in envs are spared the time that this takes.
        if not (isinstance(self.env, Env) and is_ours(bare(self.env))):
            nonfinite_start = done & ~limits.allow(fresh.obs, fresh.episode_return)
            fresh = fresh.replace(obs=where_each(nonfinite_start, going.obs, fresh.obs))
            strays = self._strays(state.obs, given)
        totals = jnp.where(done, going.episode_return, 0), jnp.where(done, going.episode_length, 0)
        ended = Episodes(*totals, ~sound, zero_unless(sound, metrics), last_metrics, nonfinite_start, strays)
        return where_each(done, fresh, going), timestep, ended

    def _strays(self, acted_on: Any, given: Any) -> dict[str, jax.Array]:
        """Finds values outside the space. An episode's last observation may be, since nothing acts on it."""
        space = self.env.observation_space
        found = out_of_space.strays(space, acted_on, jnp)
        for part in Layout.from_space(space).parts:
            if part.dtype not in ("float32", part.of(given).dtype):
                altered = out_of_space.altered(part.of(given), part, jnp)
                found[part.name] = jnp.maximum(found.get(part.name, altered), altered)
        return found

    def _fresh(self, inner: Any, obs: Any) -> BatchState:
        zeros = jnp.zeros(self.num_envs, jnp.float32)
        return BatchState(strongly_typed(inner), self._cast(obs), zeros, zeros.astype(jnp.int32))

    def _cast(self, obs: Any) -> Any:
        return Layout.from_space(self.env.observation_space).map(lambda part, leaf: leaf.astype(part.dtype), obs)


class AutoReset(Batched):
    """Batches a pure `Env`."""

    def _reset(self, key: jax.Array) -> tuple[Any, Any]:
        return self._each("reset", jax.random.split(key, self.num_envs))

    def _step(self, key: jax.Array, inner: Any, action: jax.Array) -> tuple[Any, TimeStep, tuple[Any, Any]]:
        step_key, reset_key = jax.random.split(key)
        inner, timestep = self._each("step", jax.random.split(step_key, self.num_envs), inner, action)
        return inner, timestep, self._each("_next_episode", jax.random.split(reset_key, self.num_envs), inner)

    def _each(self, method: str, *batches: Any) -> Any:
        """Calls a method for each env. Without `jit` it takes one at a time, so a breakpoint sees plain arrays."""
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return jax.lax.map(lambda arguments: strongly_typed(getattr(self.env, method)(*arguments)), batches)
        return explained("the env", self.env, lambda env: jax.vmap(getattr(env, method))(*batches))


def strongly_typed(tree: Any) -> Any:
    """Makes every leaf an array of a definite type. A weak type that turns strong in a loop costs a second compile."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def zero_unless(mask: jax.Array, metrics: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """Returns the metrics in float32, and 0 where the mask is false. A metric may have axes after the mask's."""
    return {
        name: jnp.where(jnp.expand_dims(mask, range(mask.ndim, jnp.ndim(value))), value, 0).astype(jnp.float32)
        for name, value in metrics.items()
    }


def where_each(mask: jax.Array, chosen: Any, otherwise: Any) -> Any:
    """Chooses between two pytrees for each env."""

    def select(a: jax.Array, b: jax.Array) -> jax.Array:
        return jax.lax.select(jax.lax.broadcast_in_dim(mask, a.shape, (0,)), a, b.astype(a.dtype))

    return jax.tree.map(select, chosen, otherwise)
