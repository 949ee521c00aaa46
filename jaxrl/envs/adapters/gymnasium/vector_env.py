"""Presents a pure `Env` as a Gymnasium vector env, for trainers other than ours.

One compiled program steps all the instances. Another starts new episodes in a few chosen ones, so that a costly reset
is paid only where an episode has ended.
"""

import contextlib
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import error, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from jaxrl.compiler import fusion
from jaxrl.config.errors import ConfigError
from jaxrl.envs import actions as action_spaces
from jaxrl.envs.base import Env
from jaxrl.envs.batched import finite_start, finite_step, strongly_typed, where_each
from jaxrl.envs.observations import Layout
from jaxrl.envs.resets import LANES, MOST_ROUNDS
from jaxrl.envs.wrappers.jax_wrapper import limits_of
from jaxrl.machine import cores, xla_cache

_IMPL = "threefry2x32"


class _Instances(NamedTuple):
    """Every leaf has the env axis first."""

    state: Any
    obs: Any


class JaxVectorEnv(VectorEnv):
    """Steps `num_envs` instances of an env, and behaves as `SyncVectorEnv` would around them. `make_vec` makes one."""

    def __init__(
        self,
        env: Env,
        num_envs: int,
        autoreset_mode: AutoresetMode,
        on_device: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": autoreset_mode, "render_modes": []}
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._mode, self._on_device, self._programs = autoreset_mode, on_device, _Programs(env, num_envs)
        self._bounds = action_spaces.bounds(self.single_action_space)
        self._instances: _Instances | None = None
        self._ended = np.zeros(num_envs, bool)
        self._counters = np.random.default_rng().integers(2**64, size=num_envs, dtype=np.uint64)
        """Each instance's next random key. It counts up from a hash of the seed, so no instance affects another."""

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts new episodes in all instances, or in those of `options["reset_mask"]`.

        An integer `seed` gives the instances seed, seed + 1 and so on. A list has a seed or None for each.
        """
        self._check_open()
        seeds, mask = self._seeds(seed), self._mask(options or {})
        if isinstance(seed, numbers.Integral):
            super().reset(seed=int(seed))
        seeded = mask & np.array([one is not None for one in seeds])
        for index in np.flatnonzero(seeded):
            self._counters[index] = np.random.SeedSequence(seeds[index]).generate_state(1, np.uint64)[0]
        # What an env keeps between episodes, such as a curriculum's level, must not outlive a new seed.
        going_on = mask & self._ended & ~seeded
        with self._on_device():
            if self._instances is None:
                self._instances = self._programs.blank()
            self._restart(self._programs.next_episode, going_on)
            if not all(np.all(finite) for finite in self._restart(self._programs.reset, mask & ~going_on)):
                self._instances = None
                raise ConfigError("the env's reset gives an observation that is not finite")
        self._ended = self._ended & ~mask
        return self._observations(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Steps every instance. The infos hold the env's metrics, and `nonfinite` where a step blew up."""
        self._check_open()
        if self._instances is None:
            raise error.ResetNeeded("call reset before the first step")
        waiting, stepped = self._ended, ~self._ended
        if self._mode is AutoresetMode.DISABLED and waiting.any():
            raise error.ResetNeeded(
                f"the episode of env {waiting.argmax()} has ended, and auto-reset is disabled: first call"
                ' reset(options={"reset_mask": terminated | truncated})'
            )
        actions = self._checked(actions, stepped)
        cores.share_out()
        with self._on_device():
            self._instances, packed = self._programs.step(self._instances, _keys(self._counters), actions, stepped)
            self._counters += stepped
            self._restart(self._programs.next_episode, waiting)
            results = np.array(packed)
            reward, metrics = results[0].astype(np.float64), results[4:]
            terminated, truncated, nonfinite = results[1:4].astype(bool)
            ended, final = terminated | truncated, {}
            if self._mode is not AutoresetMode.SAME_STEP:
                self._ended = ended
            elif ended.any():
                final = {
                    "final_obs": self._final_observations(ended),
                    "_final_obs": ended.copy(),
                    "final_info": self._infos(metrics, nonfinite, ended),
                    "_final_info": ended.copy(),
                }
                self._restart(self._programs.next_episode, ended)
                stepped = ~ended
        return self._observations(), reward, terminated, truncated, final | self._infos(metrics, nonfinite, stepped)

    def close_extras(self, **kwargs: Any) -> None:
        self._instances = None

    def _restart(self, program: Callable[..., Any], mask: np.ndarray) -> list[jax.Array]:
        """Starts an episode in each instance of the mask. Returns flags that say if the observations were finite."""
        chosen, size, flags = np.flatnonzero(mask), self._programs.resets_at_once, []
        for first in range(0, len(chosen), size):
            indices = np.resize(chosen[first : first + size], size).astype(np.int32)  # Repeats fill the last call.
            self._instances, finite = program(self._instances, _keys(self._counters[indices]), indices)
            flags.append(finite)
        self._counters[chosen] += np.uint64(1)
        return flags

    def _observations(self) -> Any:
        assert self._instances is not None
        return _in_space(self.single_observation_space, self._instances.obs, slice(None))

    def _final_observations(self, ended: np.ndarray) -> np.ndarray:
        assert self._instances is not None
        obs, final = jax.tree.map(np.asarray, self._instances.obs), np.full(self.num_envs, None, object)
        for index in np.flatnonzero(ended):
            final[index] = _in_space(self.single_observation_space, obs, index)
        return final

    def _infos(self, metrics: np.ndarray, nonfinite: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the infos of the instances in the mask. Beside each `key`, `_key` says which instances have it."""
        infos, finite, faulty = {}, mask & ~nonfinite, mask & nonfinite
        if finite.any():
            for name, values in zip(self._programs.metric_names, np.where(finite, metrics, 0), strict=True):
                infos[name], infos[f"_{name}"] = values, finite.copy()
        return infos | {"nonfinite": faulty, "_nonfinite": faulty.copy()} if faulty.any() else infos

    def _check_open(self) -> None:
        if self.closed:
            raise error.ClosedEnvironmentError("this vector env is closed: make another")

    def _seeds(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        seeds = [int(seed) + index for index in range(self.num_envs)] if isinstance(seed, numbers.Integral) else seed
        is_list = np.shape(seeds) == (self.num_envs,)
        if not (is_list and all(one is None or (isinstance(one, numbers.Integral) and int(one) >= 0) for one in seeds)):
            raise ConfigError(
                f"seed must be a whole number from 0, or a list with one or None for each of the {self.num_envs} envs,"
                f" not {seed!r:.60}"
            )
        return [None if one is None else int(one) for one in seeds]

    def _mask(self, options: dict[str, Any]) -> np.ndarray:
        if others := [name for name in options if name != "reset_mask"]:
            raise ConfigError(f"reset takes only the option 'reset_mask', not {others[0]!r}: give settings to make_vec")
        mask = np.asarray(options.get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise ConfigError(f"reset_mask must be bool[{self.num_envs}], not {mask.dtype}{list(mask.shape)}")
        if self._instances is None and not mask.all():
            raise error.ResetNeeded("the first reset must take in every env: leave reset_mask out")
        return mask

    def _checked(self, given: Any, stepped: np.ndarray) -> np.ndarray:
        """Returns a copy of the actions in the env's type. JAX would turn a choice that does not exist into another."""
        actions, (low, high), space = np.asarray(given), self._bounds, self.single_action_space
        if actions.shape != (shape := (self.num_envs, *low.shape)) or actions.dtype.kind not in "biuf":
            raise ConfigError(
                f"step takes numbers of shape {shape}, an action for each env, not {actions.dtype}{list(actions.shape)}"
            )
        whole = action_spaces.takes_integers(space)
        valid = (actions >= low) & (actions <= high) & (actions % 1 == 0) if whole else np.isfinite(actions)
        if not valid.all():
            for index in np.flatnonzero(~valid.reshape(self.num_envs, -1).all(axis=1) & stepped):
                raise ConfigError(f"the action of env {index}, {actions[index]}, is not in its space {space}")
            actions = np.where(valid, actions, 0)  # These belong to envs that are reset, and are not used.
        return actions.astype(np.int32 if whole else np.float32)


class _Programs:
    """The compiled side. Each program is compiled at its first call."""

    def __init__(self, env: Env, num_envs: int) -> None:
        self._env, self._num_envs = env, num_envs
        self._layout, self._limits = Layout.from_space(env.observation_space), limits_of(env)
        self.resets_at_once = min(num_envs, LANES * -(-num_envs // (LANES * MOST_ROUNDS)))
        self.metric_names: list[str] = []
        self.blank = xla_cache.jit(self._blank)
        self.step = xla_cache.jit(fusion.fused(fusion.rows(num_envs)(self._step)), donate_argnums=0)
        self.reset, self.next_episode = (
            xla_cache.jit(fusion.fused(functools.partial(self._restart, afresh)), donate_argnums=0)
            for afresh in (True, False)
        )

    def _blank(self) -> _Instances:
        shapes = jax.eval_shape(lambda: self._held(*strongly_typed(self._env).reset(jax.random.key(0, impl=_IMPL))))
        return jax.tree.map(lambda one: jnp.zeros((self._num_envs, *one.shape), one.dtype), shapes)

    def _step(
        self, before: _Instances, keys: jax.Array, actions: jax.Array, stepped: jax.Array
    ) -> tuple[_Instances, jax.Array]:
        """Returns the instances, and rows for reward, terminated, truncated, nonfinite and each metric."""
        state, timestep = jax.vmap(strongly_typed(self._env).step)(_wrapped(keys), before.state, actions)
        after = self._held(state, timestep.obs)
        outcome, finite = finite_step(self._limits, timestep.replace(obs=after.obs), before.obs)
        rows = [*(jnp.where(stepped, row, 0) for row in (*outcome[1:], ~finite)), *timestep.metrics.values()]
        self.metric_names = list(timestep.metrics)
        return where_each(stepped & finite, after, before), jnp.stack([row.astype(jnp.float32) for row in rows])

    def _restart(
        self, afresh: bool, instances: _Instances, keys: jax.Array, indices: jax.Array
    ) -> tuple[_Instances, jax.Array]:
        """Starts episodes at these indices. Also returns whether each first observation was finite."""
        env, old = strongly_typed(self._env), jax.tree.map(lambda leaf: leaf[indices], instances)
        with fusion.rows(len(indices)):
            if afresh:
                new = self._held(*jax.vmap(env.reset)(_wrapped(keys)))
            else:
                new = self._held(*jax.vmap(env.next_episode)(_wrapped(keys), old.state))
        obs, finite = finite_start(self._limits, new.obs, old.obs, len(indices))
        return jax.tree.map(lambda leaf, rows: leaf.at[indices].set(rows), instances, new._replace(obs=obs)), finite

    def _held(self, state: Any, obs: Any) -> _Instances:
        return _Instances(
            strongly_typed(state), self._layout.map(lambda part, leaf: jnp.asarray(leaf, part.dtype), obs)
        )


def _keys(counters: np.ndarray) -> np.ndarray:
    return counters.view(np.uint32).reshape(-1, 2).copy()


def _wrapped(keys: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(keys, impl=_IMPL)


def _in_space(space: spaces.Space, obs: Any, rows: Any) -> Any:
    """Returns a copy of some rows of a batch, with the space's own types and order of keys."""
    if isinstance(space, spaces.Dict):
        return {key: _in_space(part, obs[key], rows) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_in_space(part, item, rows) for part, item in zip(space, obs, strict=True))
    return np.asarray(obs)[rows].astype(space.dtype)
