"""CartPole-v1, with gymnax's dynamics."""

import functools
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.config.fields import setting
from jaxrl.envs.base import Env, TimeStep


@functools.cache
def _gymnax() -> Any:
    from gymnax.environments.classic_control.cartpole import CartPole  # Seconds to import, so only when stepped.

    return CartPole()


class CartPole(Env):
    """Push a cart left or right to keep its pole within 12° of upright. Each step earns 1."""

    max_episode_steps: int = setting(500, "the time limit", minimum=1)

    @property
    def observation_space(self) -> spaces.Box:
        high = np.array([4.8, np.inf, np.radians(24), np.inf], np.float32)
        return spaces.Box(-high, high)

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(2)

    def reset(self, key: jax.Array) -> tuple[Any, jax.Array]:
        obs, state = _gymnax().reset_env(key, _gymnax().default_params)
        return state, obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        # gymnax's `step` would reset by itself; `step_env` is the bare transition.
        params = _gymnax().default_params.replace(max_steps_in_episode=self.max_episode_steps)
        obs, state, reward, terminated, _ = _gymnax().step_env(key, state, action, params)
        return state, TimeStep(obs, reward, terminated, _gymnax().is_truncated(state, params))
