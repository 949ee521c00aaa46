"""Carries out `env.frame_stack` and `env.action_repeat` for a JAX env."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnasium import spaces

from jaxrl.config.fields import internal
from jaxrl.config.settings import WrapperSettings
from jaxrl.envs.base import Env, RepeatedStep, TimeStep
from jaxrl.envs.nonfinite import Limits
from jaxrl.envs.simulated import Simulated
from jaxrl.envs.wrappers.stacking import Stacking


class WrappedState(struct.PyTreeNode):
    inner: Any
    frames: tuple[Any, ...]
    """The observations that the next stack will share with the latest, the oldest first."""


class Wrapped(Env):
    """Holds each action for several of an env's steps, and stacks the observations at which the policy acts."""

    inner: Env = internal(traced=True)
    wrapping: WrapperSettings = internal()

    @property
    def stacking(self) -> Stacking:
        return Stacking.create(self.inner.observation_space, self.wrapping.frame_stack)

    @property
    def observation_space(self) -> spaces.Space:
        return self.stacking.space(self.inner.observation_space)

    @property
    def action_space(self) -> spaces.Space:
        return self.inner.action_space

    def reset(self, key: jax.Array) -> tuple[WrappedState, Any]:
        return self._started(*self.inner.reset(key))

    def _next_episode(self, key: jax.Array, state: WrappedState) -> tuple[WrappedState, Any]:
        return self._started(*self.inner._next_episode(key, state.inner))

    def step(self, key: jax.Array, state: WrappedState, action: jax.Array) -> tuple[WrappedState, TimeStep]:
        step = self._repeated if self.wrapping.action_repeat > 1 else self.inner.step
        inner, timestep = step(key, state.inner, action)
        state, obs = self._stacked(inner, (*state.frames, timestep.obs))
        return state, timestep.replace(obs=obs)

    def _started(self, inner: Any, obs: Any) -> tuple[WrappedState, Any]:
        """Fills the stack with an episode's first observation."""
        return self._stacked(inner, (obs,) * self.wrapping.frame_stack)

    def _stacked(self, inner: Any, frames: tuple[Any, ...]) -> tuple[WrappedState, Any]:
        """Only what is kept is cast to the trainer's types, so a run still sees a value that those cannot hold."""
        stacking = self.stacking
        kept = (stacking.layout.map(lambda part, leaf: jnp.asarray(leaf, part.dtype), frame) for frame in frames[1:])
        return WrappedState(inner, tuple(kept)), stacking.join(frames, jnp)

    def _repeated(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """Sums the rewards and averages the metrics of the steps up to the episode's end, or to one that blows up.

        A batch of envs cannot stop one by one, so the steps after that are taken too, and are discarded.
        """
        layout = self.stacking.layout
        limits = Limits.create(self.inner.observation_space, isinstance(self.inner, Simulated))

        def once(carry: tuple[Any, jax.Array], key: jax.Array) -> tuple[tuple[Any, jax.Array], Any]:
            before, going = carry
            after, timestep = self.inner.step(key, before, action)
            timestep = jax.tree.map(jnp.asarray, timestep.replace(obs=layout.map(lambda _, leaf: leaf, timestep.obs)))
            as_batch = jax.tree.map(lambda leaf: leaf[None], (timestep.obs, timestep.reward.astype(jnp.float32)))
            ends = jnp.logical_or(timestep.terminated, timestep.truncated) | ~limits.allow(*as_batch)[0]
            after = jax.tree.map(lambda new, old: jnp.where(going, jnp.asarray(new, old.dtype), old), after, before)
            return (after, going & ~ends), (timestep, going)

        start = jax.tree.map(jnp.asarray, state), jnp.bool_(True)
        (state, _), (timesteps, taken) = jax.lax.scan(once, start, jax.random.split(key, self.wrapping.action_repeat))

        def total(values: jax.Array) -> jax.Array:
            return jnp.where(taken, values.astype(jnp.float32), 0).sum()

        count = taken.sum()
        last = jax.tree.map(lambda leaf: leaf[count - 1], timesteps)
        metrics = {name: total(values) / count for name, values in timesteps.metrics.items()}
        reward = total(timesteps.reward)
        return state, RepeatedStep(last.obs, reward, last.terminated, last.truncated, metrics, last.metrics)


def bare(env: Any) -> Any:
    """Returns the JAX env that is being stacked or repeated, and any other env as it is."""
    return env.inner if isinstance(env, Wrapped) else env


def with_bare(env: Any, change: Callable[[Any], Any]) -> Any:
    """Returns the env with `change` applied to what `bare` gives."""
    return env.replace(inner=change(env.inner)) if isinstance(env, Wrapped) else change(env)
