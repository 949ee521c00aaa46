"""Gymnasium's Hopper-v5."""

import jax
import jax.numpy as jnp

from jaxrl.envs.mujoco.toolkit import Data, package_file
from jaxrl.envs.tasks.locomotion import UprightRunner


class Hopper(UprightRunner):
    """Hop forward on one leg without falling. It sees 5 positions and 6 velocities, and sets 3 torques."""

    reset_noise_scale: float = 5e-3

    model_file = package_file("gymnasium", "envs/mujoco/assets/hopper.xml")
    substeps = 4

    def observe(self, data: Data) -> jax.Array:
        return jnp.concatenate([data.qpos[1:], jnp.clip(data.qvel, -10, 10)])

    def _healthy(self, data: Data) -> jax.Array:
        height, angle = data.qpos[1:3]
        in_range = jnp.abs(jnp.concatenate([data.qpos[2:], data.qvel])) < 100
        return (height > 0.7) & (jnp.abs(angle) < 0.2) & in_range.all()
