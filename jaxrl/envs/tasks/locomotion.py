"""What Gymnasium's v5 locomotion tasks share. Settings and reward terms have Gymnasium's names."""

import abc
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl import MujocoTask
from jaxrl.envs.mujoco.toolkit import Data, setting


class Runner(MujocoTask):
    """A robot whose reward is its speed along x, less a cost of acting."""

    forward_reward_weight: float = setting(1.0, "reward for each m/s of forward speed")
    ctrl_cost_weight: float = setting(1e-3, "cost of the squared action", minimum=0)

    centred_axes = 1

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, Any]:
        return {
            "reward_forward": self.forward_reward_weight * (self._x(after) - self._x(before)) / self.dt,
            "reward_ctrl": -self.ctrl_cost_weight * jnp.sum(jnp.square(action)),
        }

    def _x(self, data: Data) -> jax.Array:
        return data.qpos[0]

    def _start_with_normal_speeds(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        pose_key, speed_key = jax.random.split(key)
        speeds = self.reset_noise_scale * jax.random.normal(speed_key, (self.model.nv,), jnp.float32)
        return super().start(pose_key)[0], speeds


class UprightRunner(Runner):
    """A runner that also earns a reward for each step that it ends upright. A fall ends its episode."""

    healthy_reward: float = setting(1.0, "reward for each step that ends upright")
    terminate_when_unhealthy: bool = setting(True, "end the episode on a fall")

    @abc.abstractmethod
    def _healthy(self, data: Data) -> jax.Array: ...

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, Any]:
        return {"reward_survive": self.healthy_reward * self._healthy(after), **super().reward(before, action, after)}

    def terminated(self, data: Data) -> jax.Array:
        return ~self._healthy(data) & self.terminate_when_unhealthy
