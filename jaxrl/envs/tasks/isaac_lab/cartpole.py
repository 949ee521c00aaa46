"""A pole on a cart that is pushed with up to 100 N, seen as four numbers or through a camera."""

import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl import MujocoTask
from jaxrl.envs.mujoco.toolkit import Data, setting
from jaxrl.envs.tasks.isaac_lab import ray_caster


class CartpoleForce(MujocoTask):
    """Balance a pole on a cart. It sees the pole's angle and rate, and the cart's position and speed."""

    reset_noise_scale: float = setting(0.25 * math.pi, "the largest first angle of the pole, in radians", minimum=0)
    max_episode_steps: int = 300

    model_file = Path(__file__).with_name("cartpole.xml")
    substeps = 2

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        angle = self.reset_noise_scale * jax.random.uniform(key, (), jnp.float32, -1, 1)
        return jnp.array([0, angle]), jnp.zeros(2)

    def observe(self, data: Data) -> jax.Array:
        return jnp.array([data.qpos[1], data.qvel[1], data.qpos[0], data.qvel[0]])

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, Any]:
        ended = self.terminated(after).astype(jnp.float32)
        return {
            "reward_alive": 1 - ended,
            "reward_ending": -2 * ended,
            "reward_pole_angle": -jnp.square(after.qpos[1]),
            "reward_cart_speed": -0.01 * jnp.abs(after.qvel[0]),
            "reward_pole_rate": -0.005 * jnp.abs(after.qvel[1]),
        }

    def terminated(self, data: Data) -> jax.Array:
        return (jnp.abs(data.qpos[0]) > 3) | (jnp.abs(data.qpos[1]) > math.pi / 2)


class CartpoleCamera(CartpoleForce):
    """Balance the pole from one camera frame, which shows no speeds."""

    reset_noise_scale: float = 0.125 * math.pi

    reads = ("xpos", "xmat")

    def observe(self, data: Data) -> jax.Array:
        return ray_caster.render(self.model, 100, data.xpos, data.xmat.reshape(-1, 3, 3))

    @property
    def observation_space(self) -> spaces.Space:
        return spaces.Box(0, 255, super().observation_space.shape, np.uint8)
