"""Gymnasium's Humanoid-v5."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.mujoco.toolkit import Data, package_file, setting
from jaxrl.envs.tasks.locomotion import UprightRunner


class Humanoid(UprightRunner):
    """Run along x on two legs. It sees 348 positions, velocities, inertias and forces, and sets 17 torques."""

    forward_reward_weight: float = 1.25
    ctrl_cost_weight: float = 0.1
    healthy_reward: float = 5.0
    reset_noise_scale: float = 0.01
    contact_cost_weight: float = setting(5e-7, "cost of the squared contact forces, up to 10 in all", minimum=0)

    model_file = package_file("gymnasium", "envs/mujoco/assets/humanoid.xml")
    substeps = 5
    centred_axes = 2
    reads = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")

    def observe(self, data: Data) -> jax.Array:
        parts = (data.qpos[2:], data.qvel, data.cinert[1:], data.cvel[1:], data.qfrc_actuator[6:], data.cfrc_ext[1:])
        return jnp.concatenate([part.ravel() for part in parts])

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, Any]:
        cost = jnp.minimum(self.contact_cost_weight * jnp.sum(jnp.square(after.cfrc_ext)), 10)
        return {**super().reward(before, action, after), "reward_contact": -cost}

    def _x(self, data: Data) -> jax.Array:
        """Returns the x of the centre of mass, by which Gymnasium measures this robot's speed."""
        return jnp.sum(data.xipos[:, 0] * (self.model.body_mass / self.model.body_mass.sum()).astype(np.float32))

    def _healthy(self, data: Data) -> jax.Array:
        return (data.qpos[2] > 1) & (data.qpos[2] < 2)
