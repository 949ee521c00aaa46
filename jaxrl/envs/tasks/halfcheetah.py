"""Gymnasium's HalfCheetah-v5."""

import jax
import jax.numpy as jnp

from jaxrl.envs.mujoco.toolkit import Data, package_file
from jaxrl.envs.tasks.locomotion import Runner


class HalfCheetah(Runner):
    """Run forward; only the time limit ends it. It sees 8 positions and 9 velocities, and sets 6 torques."""

    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 0.1

    model_file = package_file("gymnasium", "envs/mujoco/assets/half_cheetah.xml")
    substeps = 5

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self._start_with_normal_speeds(key)

    def observe(self, data: Data) -> jax.Array:
        return jnp.concatenate([data.qpos[1:], data.qvel])
