"""Gymnasium's Ant-v5."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.envs.mujoco.toolkit import Data, package_file, setting
from jaxrl.envs.tasks.locomotion import UprightRunner


class Ant(UprightRunner):
    """Run along x on four legs. It sees 13 positions, 14 velocities and 78 contact forces, and sets 8 torques."""

    ctrl_cost_weight: float = 0.5
    reset_noise_scale: float = 0.1
    contact_cost_weight: float = setting(5e-4, "cost of the squared contact forces, each clipped to ±1", minimum=0)

    model_file = package_file("gymnasium", "envs/mujoco/assets/ant.xml")
    substeps = 5
    centred_axes = 2
    reads = ("xpos", "cfrc_ext")

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self._start_with_normal_speeds(key)

    def observe(self, data: Data) -> jax.Array:
        return jnp.concatenate([data.qpos[2:], data.qvel, jnp.clip(data.cfrc_ext[1:], -1, 1).ravel()])

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, Any]:
        cost = self.contact_cost_weight * jnp.sum(jnp.square(jnp.clip(after.cfrc_ext, -1, 1)))
        return {**super().reward(before, action, after), "reward_contact": -cost}

    def _x(self, data: Data) -> jax.Array:
        return data.xpos[1, 0]

    def _healthy(self, data: Data) -> jax.Array:
        return (data.qpos[2] >= 0.2) & (data.qpos[2] <= 1)
