"""Gymnasium's Walker2d-v5."""

import jax
import jax.numpy as jnp

from jaxrl.envs.mujoco.toolkit import Data, package_file
from jaxrl.envs.tasks.hopper import Hopper


class Walker2d(Hopper):
    """The hopper's task on two legs. It sees 8 positions and 9 velocities, and sets 6 torques."""

    model_file = package_file("gymnasium", "envs/mujoco/assets/walker2d_v5.xml")

    def _healthy(self, data: Data) -> jax.Array:
        height, angle = data.qpos[1:3]
        return (height > 0.8) & (height < 2) & (jnp.abs(angle) < 1)
