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
from jaxrl.envs.nonfinite import Limits, Outcome
from jaxrl.envs.observations import Layout
from jaxrl.envs.simulated import Simulated
from jaxrl.envs.wrappers.repeating import Tally
from jaxrl.envs.wrappers.stacking import Stacking


class WrappedState(struct.PyTreeNode):
    inner: Any
    frames: tuple[Any, ...]
    """The observations that the next stack will share with the latest, the oldest first."""


class Wrapper(Env):
    """One of our own wrappers around the env that a run names. `bare` takes them off."""

    inner: Env = internal(traced=True)

    @property
    def observation_space(self) -> spaces.Space:
        return self.inner.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self.inner.action_space


class Wrapped(Wrapper):
    """Holds each action for several of an env's steps, and stacks the observations at which the policy acts."""

    wrapping: WrapperSettings = internal()

    @property
    def stacking(self) -> Stacking:
        return Stacking.create(self.inner.observation_space, self.wrapping.frame_stack)

    @property
    def observation_space(self) -> spaces.Space:
        return self.stacking.space(self.inner.observation_space)

    def reset(self, key: jax.Array) -> tuple[WrappedState, Any]:
        return self._started(*self.inner.reset(key))

    def next_episode(self, key: jax.Array, state: WrappedState) -> tuple[WrappedState, Any]:
        return self._started(*self.inner.next_episode(key, state.inner))

    def step(self, key: jax.Array, state: WrappedState, action: jax.Array) -> tuple[WrappedState, TimeStep]:
        count = self.wrapping.action_repeat
        inner, timestep = repeated(self.inner, self.inner.step, count, key, state.inner, action)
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


def repeated(env: Env, step: Callable[..., Any], count: int, key: jax.Array, state: Any, action: jax.Array) -> Any:
    """Holds an action for `count` calls of one of the env's `step` functions, and returns what `Env.step` does.

    A batch of envs cannot stop one by one, so the steps after an episode's end are taken too, and are discarded.
    """
    if count == 1:
        return step(key, state, action)
    layout, limits = Layout.from_space(env.observation_space), limits_of(env)

    def once(carry: tuple[Any, Tally], key: jax.Array) -> tuple[tuple[Any, Tally], TimeStep]:
        before, tally = carry
        after, timestep = step(key, before, action)
        timestep = jax.tree.map(jnp.asarray, timestep.replace(obs=layout.map(lambda _, leaf: leaf, timestep.obs)))
        after = jax.tree.map(lambda new, old: jnp.where(tally.going, jnp.asarray(new, old.dtype), old), after, before)
        return (after, tally.add(outcome_of(timestep), limits, jnp)), timestep

    start = jax.tree.map(jnp.asarray, state), Tally(jnp.float32(0), jnp.int32(0), jnp.bool_(True))
    (state, tally), timesteps = jax.lax.scan(once, start, jax.random.split(key, count))
    last, counts = jax.tree.map(lambda leaf: leaf[tally.steps - 1], timesteps), jnp.arange(count) < tally.steps
    means = {name: values.astype(jnp.float32).mean(where=counts) for name, values in timesteps.metrics.items()}
    return state, RepeatedStep(last.obs, tally.reward, last.terminated, last.truncated, means, last.metrics)


def outcome_of(timestep: TimeStep) -> Outcome:
    """Returns a time step's outcome, with its reward and flags in the trainer's types."""
    flags = timestep.terminated.astype(bool), timestep.truncated.astype(bool)
    return Outcome(timestep.obs, timestep.reward.astype(jnp.float32), *flags)


def limits_of(env: Any) -> Limits:
    return Limits.create(env.observation_space, our_physics=isinstance(bare(env), Simulated))


def bare(env: Any) -> Any:
    """Returns the JAX env inside our wrappers, and any other env as it is."""
    return bare(env.inner) if isinstance(env, Wrapper) else env


def with_bare(env: Any, change: Callable[[Any], Any]) -> Any:
    """Returns the env with `change` applied to what `bare` gives."""
    return env.replace(inner=with_bare(env.inner, change)) if isinstance(env, Wrapper) else change(env)
