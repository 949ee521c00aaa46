"""A Shadow hand that rotates a cube to one goal orientation after another."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium import spaces

from jaxrl import MujocoTask
from jaxrl.envs.mujoco.toolkit import Data, Notes, compose, inverse, package_file, setting, to_world
from jaxrl.envs.tasks.isaac_lab import frames, robots

_JOINTS = 24
_IN_HAND, _DROP = np.array([1, 0.87, 0.18], np.float32), np.array([0, 0, 0.04], np.float32)
"""Where the cube belongs, and how far above that it starts."""


class ShadowCube(MujocoTask):
    """Rotate a cube to a goal. It sees 157 numbers, and its 20 actions in ±1 set position actuators."""

    reset_noise_scale: float = 0.2
    max_episode_steps: int = 600
    either_sign: bool = setting(False, "show the cube's and the goal's quaternions with either sign, as Isaac Lab does")

    substeps = 2
    reads = ("xpos", "xquat", "cvel", "subtree_com")

    @property
    def model_file(self) -> Path:
        return package_file("gymnasium_robotics", "envs/assets/hand/manipulate_block.xml")

    def make_model(self) -> mujoco.MjModel:
        return robots.shadow_hand(self.model_file)

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-1, 1, (self.model.nu,))

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Drops the cube onto a hand whose joints are each up to `reset_noise_scale` of the way to a limit."""
        joint_key, place_key, quat_key = jax.random.split(key, 3)
        angles = jax.random.uniform(joint_key, (_JOINTS,), jnp.float32, *self._ranges.T) * self.reset_noise_scale
        place = _IN_HAND + _DROP + jax.random.uniform(place_key, (3,), jnp.float32, -0.01, 0.01)
        return jnp.concatenate([angles, place, frames.random_rotation(quat_key)]), jnp.zeros(self.model.nv)

    def observe(self, data: Data) -> jax.Array:
        (place, quat), goal, tips = _cube(data), data.notes["goal"], robots.ids(self.model, "body", "distal")
        joints = [frames.within_range(data.qpos[:_JOINTS], self._ranges), 0.2 * data.qvel[:_JOINTS]]
        shown = [quat, goal, compose(quat, inverse(goal))]
        if not self.either_sign:  # q and −q are one rotation, which a network takes very long to find out.
            shown = [jnp.where(one[0] < 0, -one, one) for one in shown]
        cube = [place, shown[0], data.qvel[-6:-3], 0.2 * to_world(quat, data.qvel[-3:])]
        goals: list[Any] = [_IN_HAND, *shown[1:]]
        ends = data.body([self.model.body(tip).name for tip in tips])
        fingers = [ends.xpos, ends.xquat, ends.linvel, ends.angvel]
        return jnp.concatenate([part.ravel() for part in (*joints, *cube, *goals, *fingers, data.notes["action"])])

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, Any]:
        return {
            "reward_distance": -10 * _distance(after),
            "reward_rotation": 1 / (_error(before, after) + 0.1),
            "reward_action": -0.0002 * jnp.sum(jnp.square(action)),
            "reward_goal": 250.0 * _reached(before, after),
        }

    def terminated(self, data: Data) -> jax.Array:
        return _distance(data) >= 0.24

    def control(self, data: Data, action: jax.Array) -> jax.Array:
        low, high = self.model.actuator_ctrlrange.T.astype(np.float32)
        return low + (action + 1) / 2 * (high - low)

    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        return {"goal": frames.random_rotation(key), "action": jnp.zeros(self.model.nu, jnp.float32)}

    def next_notes(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        goal = jnp.where(_reached(before, after), frames.random_rotation(key), before.notes["goal"])
        return {"goal": goal, "action": action}

    def fields(self, notes: Notes) -> dict[str, Any]:
        return {"mocap_quat": notes["goal"][None]}

    @property
    def _ranges(self) -> np.ndarray:
        return self.model.jnt_range[:_JOINTS].astype(np.float32)


def _cube(data: Data) -> tuple[jax.Array, jax.Array]:
    return data.qpos[-7:-4], data.qpos[-4:]


def _distance(data: Data) -> jax.Array:
    return jnp.linalg.norm(_cube(data)[0] - _IN_HAND)


def _error(before: Data, after: Data) -> jax.Array:
    return frames.angle_between(_cube(after)[1], before.notes["goal"])


def _reached(before: Data, after: Data) -> jax.Array:
    return _error(before, after) <= 0.1
