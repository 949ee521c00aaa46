"""A `gymnasium.vector.VectorEnv` in a run. It is called a pool here: a fixed number of instances that step together.

In the auto-reset mode NEXT_STEP, an instance spends the step after an episode's end on its reset, and ignores the
action. Gymnasium's own two classes can reset single instances, so that never happens to them. Any other pool reports
such a step as `skipped`, and the rollout puts another instance's step in its place.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from jaxrl.config.errors import ConfigError
from jaxrl.envs.actions import for_gymnasium
from jaxrl.envs.adapters.gymnasium import raw_rewards
from jaxrl.envs.adapters.gymnasium.host import Host
from jaxrl.envs.nonfinite import Limits, Outcome
from jaxrl.envs.observations import Layout, Part


class Pool:
    """Steps one vector env, in any auto-reset mode, and keeps its episodes' returns."""

    def __init__(self, envs: VectorEnv, layout: Layout) -> None:
        envs = envs.env if isinstance(envs, gymnasium.wrappers.vector.DictInfoToList) else envs
        self.envs, self._layout, self._limits = envs, layout, Limits.create(envs.single_observation_space)
        self._raw_rewards = raw_rewards.reader(envs)
        # Several libraries write the mode into one `metadata` that all their envs share, so an attribute comes first.
        stated = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode"))
        self._mode = AutoresetMode(stated or AutoresetMode.NEXT_STEP)
        is_plain = type(envs) in (SyncVectorEnv, AsyncVectorEnv) and self._mode is AutoresetMode.NEXT_STEP
        self._resets_by_mask = is_plain or self._mode is AutoresetMode.DISABLED

    def reset(self, seed: int) -> Any:
        self._returns, self._waiting = np.zeros(self.envs.num_envs), np.zeros(self.envs.num_envs, bool)
        return self._arrays(self.envs.reset(seed=seed)[0])

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, Any, Mapping[str, Any]]:
        """Returns the observations, the figures as `Host.step` has them, those to go on from, and the info."""
        obs, reward, terminated, truncated, info = self.envs.step(actions)
        obs = going = self._arrays(obs)
        skipped, ended = self._waiting, np.logical_or(terminated, truncated)
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            obs, info = self._with_finals(obs, ended, info["final_obs"]), _merged(info, info.get("final_info", {}))
        self._returns += np.where(skipped, 0, self._raw_rewards(reward, info))
        if isinstance(stated := info.get("episode"), Mapping) and "r" in stated:
            self._returns = np.where(info.get("_episode", ended), stated["r"], self._returns)
        figures = np.array([reward, terminated, truncated | skipped, self._returns, skipped], np.float32).T
        over = self._limits.ends_episode(Outcome(obs, figures[:, 0], ended, ended), np)
        self._returns[over] = 0
        if self._resets_by_mask and over.any():
            obs = jax.tree.map(np.copy, obs)  # The env may write into the same arrays.
            going = self._arrays(self.envs.reset(options={"reset_mask": over})[0])
        elif self._mode is AutoresetMode.NEXT_STEP and ended.all():
            obs, info = jax.tree.map(np.copy, obs), dict(info)
            going, self._waiting = self._arrays(self.envs.step(actions)[0]), ~ended
        elif self._mode is AutoresetMode.NEXT_STEP:
            self._waiting = ended
        return obs, figures, going, info

    def _arrays(self, obs: Any) -> Any:
        def checked(part: Part, leaf: Any) -> np.ndarray:
            if np.shape(leaf) != (wanted := (self.envs.num_envs, *part.shape)):
                raise ConfigError(
                    f"the vector env gives {part.name} of shape {np.shape(leaf)}, not {wanted}: it must step all its"
                    " instances each time, so leave out any batch_size"
                )
            return np.asarray(leaf, part.dtype)

        return self._layout.map(checked, obs)

    def _with_finals(self, obs: Any, ended: np.ndarray, finals: Any) -> Any:
        obs = jax.tree.map(np.copy, obs)
        for index in np.flatnonzero(ended):
            for part in self._layout.parts:
                part.of(obs)[index] = part.of(finals[index])
        return obs


class _Example(gymnasium.Env):
    """Declares what one instance of a pool does."""

    def __init__(self, envs: VectorEnv) -> None:
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space
        self.num_envs = envs.num_envs


class PoolHost(Host):
    """The pools of one env: one for each member, and as many for evaluation. A handle is [pool, turn].

    Without `make` there is only the `first`. It is the user's, so it is never closed.
    """

    def __init__(self, first: VectorEnv, make: Callable[[], VectorEnv] | None) -> None:
        super().__init__(_no_instance, _Example(first), workers=0)
        self.pool_size, self.is_only_pool = first.num_envs, make is None
        self._make_pool, self._unused, self._pools = make, [first], dict[int, Pool]()

    def reset(self, spare: bool, seeds: np.ndarray) -> tuple[np.ndarray, Any]:
        seeds = seeds[:: self.pool_size] // 4  # ALE takes 31 bits, and adds each instance's number.
        numbers = self._new_slots(spare, len(seeds))
        obs = [self._pool(number).reset(int(seed)) for number, seed in zip(numbers, seeds, strict=True)]
        return self._handles(numbers), _joined(obs)

    def try_spare(self) -> None:
        if not self.is_only_pool:
            self._pool(-1)

    def step(self, handles: np.ndarray, actions: np.ndarray) -> tuple[Any, ...]:
        numbers, actions = self._advance(handles[:: self.pool_size]), for_gymnasium(self.action_space, actions)
        results = []
        for index, number in enumerate(numbers):
            obs, figures, going, info = self._pools[number].step(actions[index * self.pool_size :][: self.pool_size])
            results.append((obs, figures, going, self.info_columns.table_of_batch(info, figures[:, -1] == 0)))
        return self._handles(numbers), *_joined(results)

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        with super().session():
            try:
                yield
            finally:
                while self._pools and not self.is_only_pool:
                    self._pools.popitem()[1].envs.close()

    def _pool(self, number: int) -> Pool:
        if self.is_only_pool:  # Whoever had it before cannot go on.
            self._turns, self._pools = {number: 0}, {number: Pool(self._unused[0], self.layout)}
        elif number not in self._pools:
            envs = self._unused.pop() if self._unused else self._make_pool()  # type: ignore[misc]
            if any(envs.unwrapped is pool.envs.unwrapped for pool in self._pools.values()):
                raise ConfigError("the env's function gives the same vector env twice: make a new one on each call")
            self._pools[number] = Pool(envs, self.layout)
        return self._pools[number]

    def _handles(self, numbers: list[int]) -> np.ndarray:
        return np.array([[number, self._turns[number]] for number in numbers], np.int32).repeat(self.pool_size, 0)


def _no_instance() -> NoReturn:
    raise ConfigError("a vector env has no single instance to work with: give env=gymnasium/ID, or another such env")


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _merged(info: Mapping[str, Any], final: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the info of a step, in which instances that were reset have that of their last step."""
    merged, was_reset = dict(info), info.get("_final_info", False)
    for key, value in final.items():
        usual = info.get(key, np.zeros_like(value) if isinstance(value, np.ndarray) else None)
        merged[key] = np.where(was_reset, value, usual) if np.ndim(value) == np.ndim(usual) == 1 else value
    return merged
