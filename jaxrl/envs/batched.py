"""The batched, auto-resetting env that the driver sees, and the wrapper that makes one of any pure env."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.configurable.tracing import explained, is_ours
from jaxrl.envs import nonfinite, out_of_space, resets
from jaxrl.envs.base import Env, RepeatedStep, TimeStep
from jaxrl.envs.observations import Layout
from jaxrl.envs.wrappers.jax_wrapper import Wrapped, bare, limits_of, outcome_of

Restart = Callable[[jax.Array], tuple[Any, Any]]
"""Takes the flags of the episodes that ended. It returns every env's state, and observations for the new episodes."""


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
    counts: jax.Array
    """Whether the step ended an episode that belongs in the log. One that `stagger` cut short does not."""
    skipped: jax.Array | None
    """Whether a vector env spent the step on a reset, if it is one that may. Such a step is marked as truncated."""


class Batched(struct.PyTreeNode, abc.ABC):
    """`num_envs` instances of an env. Each starts afresh, from a new random state, when its episode ends."""

    env: Any
    num_envs: int = struct.field(pytree_node=False)

    @abc.abstractmethod
    def _reset(self, key: jax.Array) -> tuple[Any, Any]:
        """Returns the first states and observations."""

    @abc.abstractmethod
    def _step(self, key: jax.Array, inner: Any, action: jax.Array) -> tuple[Any, TimeStep, Restart]:
        """Returns the next states, the time steps, and a function that starts new episodes."""

    def _return_after(self, state: BatchState, timestep: TimeStep) -> jax.Array:
        """Returns each episode's return with this step, as `_step` gave it."""
        return state.episode_return + timestep.reward.astype(jnp.float32)

    def _metrics(self, timestep: TimeStep) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """Returns the metrics of a step as `_step` gave it, and those of the last of the env's own steps in it."""
        return timestep.metrics, timestep.last_metrics if isinstance(timestep, RepeatedStep) else timestep.metrics

    def _skipped(self, timestep: TimeStep) -> jax.Array | None:
        """Returns `Episodes.skipped` for a step as `_step` gave it."""
        return None

    def _counts(self, inner: Any, ending: TimeStep, lengths: jax.Array) -> Any:
        """Returns which episodes belong in the log, if they end in these states, with this step and these lengths."""
        return True

    @property
    def pool_size(self) -> int:
        """Returns how many instances a batch must have, or 0 if it may have any number."""
        return 0

    @property
    def limits(self) -> nonfinite.Limits:
        return limits_of(self.env)

    def reset(self, key: jax.Array) -> BatchState:
        return self._fresh(*self._reset(key))

    def step(self, key: jax.Array, state: BatchState, action: jax.Array) -> tuple[BatchState, TimeStep, Episodes]:
        """Steps every env. Where an episode ends, the time step keeps its last observation and the state is new."""
        inner, given, restart = self._step(key, state.inner, action)
        limits, (metrics, last_metrics) = self.limits, self._metrics(given)
        outcome, finite = finite_step(limits, given.replace(obs=self._cast(given.obs)), state.obs)
        timestep, done = TimeStep(*outcome, zero_unless(finite, given.metrics)), outcome.terminated | outcome.truncated
        episode_return = jnp.where(finite, self._return_after(state, given), state.episode_return)
        going = BatchState(inner, timestep.obs, episode_return, state.episode_length + 1)
        fresh, nonfinite_start, strays = self._fresh(*restart(done)), jnp.zeros_like(done), {}
        # Built-in envs are spared the time that this takes. A slow reset runs the physics, which can blow up.
        if not (isinstance(own := bare(self.env), Env) and is_ours(own) and not own._resets_slowly):
            obs, starts_finite = finite_start(limits, fresh.obs, going.obs, self.num_envs)
            fresh, nonfinite_start = fresh.replace(obs=obs), done & ~starts_finite
            strays = self._strays(state.obs, given.obs)
        skipped, counts = self._skipped(given), done & self._counts(inner, given, going.episode_length)
        counts = counts if skipped is None else counts & ~skipped
        totals = jnp.where(counts, going.episode_return, 0), jnp.where(counts, going.episode_length, 0)
        logged = zero_unless(finite, metrics), last_metrics
        ended = Episodes(*totals, ~finite, *logged, nonfinite_start, strays, counts, skipped)
        after = where_each(done, fresh.replace(inner=None), going.replace(inner=None))
        return after.replace(inner=fresh.inner), timestep, ended

    def for_one_episode(self, first: BatchState) -> "Batched":
        """Returns the batch for a caller that ignores all but the episodes which begin in `first`."""
        return self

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

    staggered: bool = struct.field(pytree_node=False, default=False, kw_only=True)
    """Whether the first episodes start at even shares of the way to their time limit.

    Envs that seldom end early would otherwise stay in step, and a short rollout would show one moment of an episode.
    """

    def _reset(self, key: jax.Array) -> tuple[Any, Any]:
        def reset(env: Env, key: jax.Array, number: jax.Array) -> tuple[Any, Any]:
            return (env._with(_number=number) if bare(env)._cases > 1 else env).reset(key)

        keys, numbers = jax.random.split(key, self.num_envs), np.arange(self.num_envs, dtype=np.int32)
        states, obs = self._each(lambda env: functools.partial(reset, env), keys, numbers)
        if not self.staggered:
            return states, obs
        kind, limit = bare(self.env)._step_counter
        steps = (np.arange(self.num_envs) * limit // self.num_envs).astype(np.int32)

        def aged(part: Any) -> Any:
            return part.replace(steps=jnp.asarray(steps)) if isinstance(part, kind) else part

        return jax.tree.map(aged, states, is_leaf=lambda part: isinstance(part, kind)), obs

    def _step(self, key: jax.Array, inner: Any, action: jax.Array) -> tuple[Any, TimeStep, Restart]:
        step_key, reset_key = jax.random.split(key)
        after, timestep = self._each(lambda env: env.step, jax.random.split(step_key, self.num_envs), inner, action)
        # Another library's env may give a leaf another type in a step than in a reset.
        inner = jax.tree.map(_like, inner, after)

        def restart(ended: jax.Array) -> tuple[Any, Any]:
            keys = jax.random.split(reset_key, self.num_envs)
            if jax.config.jax_disable_jit and not isinstance(ended, jax.core.Tracer):  # type: ignore[attr-defined]
                return self._each(lambda env: functools.partial(_if_ended, env), keys, ended, inner, timestep.obs)
            return explained("the env", self.env, lambda env: _restarted(env, keys, ended, inner))

        return inner, timestep, restart

    def _counts(self, inner: Any, ending: TimeStep, lengths: jax.Array) -> Any:
        if not self.staggered:
            return True
        own, repeats = bare(self.env), self.env.wrapping.action_repeat if isinstance(self.env, Wrapped) else 1
        kind, limit = own._step_counter
        parts = jax.tree.leaves(inner, is_leaf=lambda part: isinstance(part, kind))
        is_at_limit = next(part.steps for part in parts if isinstance(part, kind)) >= limit
        is_early = lengths < -(-limit // (repeats * own._steps_counted))
        return ending.terminated.astype(bool) | ~(is_at_limit & is_early)

    def for_one_episode(self, first: BatchState) -> Batched:
        return _Repeating(self.env, self.num_envs, first)

    def _each(self, method: Callable[[Env], Any], *batches: Any) -> Any:
        """Calls a method for each env. Without `jit` it takes one at a time, so a breakpoint sees plain arrays."""
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return jax.lax.map(lambda arguments: strongly_typed(method(self.env)(*arguments)), batches)
        return explained("the env", self.env, lambda env: jax.vmap(method(env))(*batches))


class _Repeating(AutoReset):
    """Puts an env whose episode has ended back in its first state, so that no reset is compiled or run."""

    first: BatchState

    def _step(self, key: jax.Array, inner: Any, action: jax.Array) -> tuple[Any, TimeStep, Restart]:
        inner, timestep, _ = super()._step(key, inner, action)
        return inner, timestep, lambda ended: (where_each(ended, self.first.inner, inner), self.first.obs)


def _if_ended(env: Env, key: jax.Array, ended: jax.Array, state: Any, obs: Any) -> tuple[Any, Any]:
    return env.next_episode(key, state) if ended else (state, obs)


def _restarted(env: Env, keys: jax.Array, ended: jax.Array, states: Any) -> tuple[Any, Any]:
    """Does what `Restart` says, at the least cost."""
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), (keys, states))
    traced, shapes = jax.make_jaxpr(lambda *one: strongly_typed(env.next_episode(*one)), return_shape=True)(*one)
    count = resets.at_once(traced.jaxpr, len(ended), is_slow := bare(env)._resets_slowly)
    members = resets.most_in_turn(traced.jaxpr, is_slow)

    def reset(constants: Any, key: jax.Array, state: Any) -> Any:
        leaves = jax.core.eval_jaxpr(traced.jaxpr, constants, *jax.tree.leaves((key, state)))
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    def of_all(constants: Any, keys: jax.Array, ended: jax.Array, states: Any) -> Any:
        fresh, obs = jax.vmap(functools.partial(reset, constants))(keys, states)
        return where_each(ended, fresh, states), obs

    @jax.custom_jvp
    def of_some(constants: Any, keys: jax.Array, ended: jax.Array, states: Any) -> Any:
        obs = jax.tree.map(lambda leaf: jnp.zeros((len(ended), *leaf.shape), leaf.dtype), shapes[1])
        return resets.where_ended(reset, count, members, constants, keys, ended, (states, obs))

    of_some.defjvp(functools.partial(jax.jvp, of_all))  # A loop of unknown length has no gradient.
    return (of_some if count else of_all)(traced.consts, keys, ended, states)


def finite_step(limits: nonfinite.Limits, step: TimeStep, obs_before: Any) -> tuple[nonfinite.Outcome, jax.Array]:
    """Replaces each step of a batch that is not finite. Returns the outcomes, and which steps were finite."""
    outcome = outcome_of(step)
    finite = limits.allow(outcome.obs, outcome.reward)
    return where_each(finite, outcome, nonfinite.truncation(obs_before)), finite


def finite_start(limits: nonfinite.Limits, first: Any, last: Any, count: int) -> tuple[Any, jax.Array]:
    """Lets the `last` observation stand in for each `first` one that is not finite. Also returns which were finite."""
    finite = limits.allow(first, jnp.zeros(count))
    return where_each(finite, first, last), finite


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
    """Chooses between two pytrees for each env. A leaf of the second may be one number for all."""

    def select(a: jax.Array, b: Any) -> jax.Array:
        return jax.lax.select(jax.lax.broadcast_in_dim(mask, a.shape, (0,)), a, _like(a, b))

    return jax.tree.map(select, chosen, otherwise)


def _like(model: jax.Array, value: Any) -> jax.Array:
    return jnp.asarray(jnp.broadcast_to(value, model.shape), model.dtype)
