"""A humanoid that runs to a target a kilometre away."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl import MujocoTask
from jaxrl.envs.mujoco.toolkit import Data, Notes, about_z, package_file, to_body, yaw
from jaxrl.envs.tasks.isaac_lab import frames, robots

_TORSO = 1


class HumanoidRun(MujocoTask):
    """Run to a far target. It sees 87 numbers and sets 21 torques. `reset_noise_scale` is on the joints, in radians."""

    reset_noise_scale: float = 0.2
    max_episode_steps: int = 960

    substeps = 2
    centred_axes = 2
    reads = ("xpos", "xquat", "subtree_com", "cfrc_ext")

    @property
    def model_file(self) -> Path:
        return package_file("mujoco_playground", "_src/dm_control_suite/xmls/humanoid.xml")

    def make_model(self) -> mujoco.MjModel:
        return robots.humanoid(self.model_file)

    def carries_reads(self) -> bool:
        return False

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        angles, rates = self.reset_noise_scale * jax.random.uniform(key, (2, self.model.nu), jnp.float32, -1, 1)
        angles = jnp.clip(angles, *self.model.jnt_range[1:].T.astype(np.float32))
        return jnp.concatenate([np.array([0, 0, 1.34, 1, 0, 0, 0], np.float32), angles]), jnp.pad(rates / 2, (6, 0))

    def observe(self, data: Data) -> jax.Array:
        quat = data.qpos[3:7]
        up, target = to_body(quat, frames.UP), to_body(about_z(yaw(quat)), _bearing(data))
        angles = [yaw(quat), jnp.arctan2(up[1], up[2]), jnp.arctan2(target[1], target[0])]
        base = [data.qpos[2:3], to_body(quat, data.qvel[:3]), data.qvel[3:6], jnp.array(angles)]
        joints = [self._joints(data), 0.1 * data.qvel[6:], 0.01 * data.notes["wrenches"].ravel(), data.notes["action"]]
        return jnp.concatenate([*base, jnp.array([up[2], _heading(data)]), *joints])

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, Any]:
        driven, gears = self.model.actuator_trnid[:, 0] - 1, self.model.actuator_gear[:, 0].astype(np.float32)
        strength, beyond = gears / gears.max(), jnp.maximum(jnp.abs(self._joints(after)) - 0.98, 0) / 0.02
        rates = {
            "progress": jnp.sum((after.qpos[:3] - before.qpos[:3]) * _bearing(before)) / self.dt,
            "alive": 2.0 * ~self.terminated(after),
            "upright": 0.1 * (to_body(after.qpos[3:7], frames.UP)[2] > 0.93),
            "heading": 0.5 * jnp.minimum(_heading(after) / 0.8, 1),
            "action": -0.01 * jnp.sum(jnp.square(action)),
            "energy": -0.005 * jnp.sum(jnp.abs(action * after.qvel[6:][driven]) * strength),
            "joint_limits": -0.25 * jnp.sum(beyond[driven] * strength),
        }
        return {f"reward_{name}": rate * self.dt for name, rate in rates.items()}

    def terminated(self, data: Data) -> jax.Array:
        return data.qpos[2] < 0.8

    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        wrenches, action = jnp.zeros((2, 6), jnp.float32), jnp.zeros(self.model.nu, jnp.float32)
        return {"to_target": jnp.array([1000, 0], jnp.float32), "wrenches": wrenches, "action": action}

    def next_notes(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        """Updates the way to the target, and each foot's wrench: its contacts' force and torque, in its own frame."""
        feet = robots.ids(self.model, "body", "foot")
        force, quat = after.cfrc_ext[feet, 3:], after.xquat[feet]
        torque = after.cfrc_ext[feet, :3] - jnp.cross(after.xpos[feet] - after.subtree_com[_TORSO], force)
        return {
            "to_target": before.notes["to_target"] - (after.qpos[:2] - before.qpos[:2]),
            "wrenches": jnp.concatenate([to_body(quat, force), to_body(quat, torque)], axis=1),
            "action": action,
        }

    def _joints(self, data: Data) -> jax.Array:
        return frames.within_range(data.qpos[7:], self.model.jnt_range[1:])


def _bearing(data: Data) -> jax.Array:
    return jnp.pad(data.notes["to_target"] / jnp.linalg.norm(data.notes["to_target"]), (0, 1))


def _heading(data: Data) -> jax.Array:
    return to_body(data.qpos[3:7], _bearing(data))[0]
