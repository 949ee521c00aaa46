"""Unitree's G1 humanoid, following commands to walk and turn."""

import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium import spaces

from jaxrl.envs.mujoco.toolkit import (
    Data,
    Notes,
    Term,
    TermTask,
    about_z,
    commands,
    package_file,
    setting,
    to_body,
    to_world,
)
from jaxrl.envs.tasks.isaac_lab import frames, robots

_COMMAND_STEPS = 500
_TORSO, _TORSO_RADIUS = np.array([[0, 0, 0.1], [0, 0, 0.38]], np.float32), 0.11
"""The ends and radius of a capsule for the torso. It needs no collider, as its first touch ends the episode."""
_TOUCH = 0.002


class G1Flat(TermTask):
    """Follow velocity commands on a flat floor. The 29 actions move the targets of position actuators.

    The observation's `policy` has noise. Its `critic` has the same without noise, and the state of the feet.
    """

    reset_noise_scale: float = setting(0.5, "how far from its place the robot may start, in metres", minimum=0)
    air_time_weight: float = setting(6.0, "weight of the reward for long steps; Isaac Lab's is 0.25", minimum=0)
    air_time_limit: float = setting(0.15, "seconds into a step at which that reward stops growing", above=0)

    substeps = 4
    centred_axes = 2
    reads = ("xpos", "xquat", "cvel", "subtree_com", "qfrc_actuator")

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        if not self.air_time_weight:
            idle["air_time_limit"] = "with env.air_time_weight=0: raise that, or remove it"
        return idle

    @property
    def model_file(self) -> Path:
        return package_file("mujoco_playground", "_src/locomotion/g1/xmls/scene_mjx_feetonly_flat_terrain.xml")

    def make_model(self) -> mujoco.MjModel:
        return robots.g1(self.model_file)

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-4, 4, (self.model.nu,))

    def carries_reads(self) -> bool:
        return False

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        draws = jax.random.uniform(key, (3,), jnp.float32, -1, 1)
        place, quat = self.reset_noise_scale * draws[:2], about_z(math.pi * draws[2])
        return jnp.concatenate([place, self._home[2:3], quat, self._home[7:]]), jnp.zeros(self.model.nv)

    def observation_terms(self) -> list[Term]:
        count, joints, critic = self.model.nu, self.mirror_action, ("critic",)
        return [
            commands.velocity(lambda data: to_body(data.qpos[3:7], data.qvel[:3])),
            commands.gyro(lambda data: data.qvel[3:6]),
            commands.gravity(lambda data: to_body(data.qpos[3:7], -frames.UP)),
            commands.command(),
            Term("angles", count, lambda data: data.qpos[7:] - self._home[7:], mirror=joints, noise=0.01),
            Term("rates", count, lambda data: data.qvel[6:], mirror=joints, noise=1.5),
            Term("action", count, lambda data: data.notes["action"], mirror=joints),
            Term("touching", 2, lambda data: data.notes["touching"], mirror=jnp.flip, keys=critic),
            Term("phase_time", 2, lambda data: jnp.minimum(data.notes["phase_time"], 1), mirror=jnp.flip, keys=critic),
            Term("height", 1, lambda data: data.qpos[2] - self._ground(data.qpos[:2]), mirror=[1], keys=critic),
        ]

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, Any]:
        command, touching, quat = before.notes["command"], after.notes["touching"], after.qpos[3:7]
        stepping = (touching.sum() == 1) & (jnp.linalg.norm(command[:2]) > 0.1)
        air_time = jnp.minimum(after.notes["phase_time"].min(), self.air_time_limit)
        slides = jnp.linalg.norm(after.body([self.model.body(foot).name for foot in self._feet]).linvel[:, :2], axis=1)
        scaled = frames.within_range(after.qpos[7:], self.model.jnt_range[1:])
        beyond = jnp.maximum(jnp.abs(scaled) - 0.9, 0) * np.ptp(self.model.jnt_range[1:], axis=1).astype(np.float32) / 2
        deviations = jnp.abs(after.qpos[7:] - self._home[7:])
        accelerations = (after.qvel[6:] - before.qvel[6:]) / self.dt

        def total(values: jax.Array, *joints: str) -> jax.Array:
            return values[robots.ids(self.model, "actuator", *joints)].sum()

        rates = {
            "planar_tracking": jnp.exp(-jnp.sum(jnp.square(command[:2] - _planar_velocity(after))) / 0.5**2),
            "yaw_tracking": 2 * jnp.exp(-jnp.square(command[2] - to_world(quat, after.qvel[3:6])[2]) / 0.5**2),
            "air_time": self.air_time_weight * stepping * air_time,
            "ending": -200.0 * self.terminated(after),
            "slide": -0.1 * jnp.sum(slides * touching),
            "ankle_limits": -total(beyond, "ankle"),
            "orientation": -jnp.sum(jnp.square(to_body(quat, frames.UP)[:2])),
            "roll_pitch_rate": -0.05 * jnp.sum(jnp.square(after.qvel[3:5])),
            "action_rate": -0.005 * jnp.sum(jnp.square(action - before.notes["action"])),
            "joint_acceleration": -1.25e-7 * total(jnp.square(accelerations), "hip", "knee"),
            "torque": -1.5e-7 * total(jnp.square(after.qfrc_actuator[6:]), "hip", "knee", "ankle"),
            "hip_deviation": -0.1 * total(deviations, "hip_roll", "hip_yaw"),
            "arm_deviation": -0.1 * total(deviations, "shoulder", "elbow", "wrist"),
            "torso_deviation": -0.1 * total(deviations, "waist"),
        }
        return {f"reward_{name}": rate * self.dt for name, rate in rates.items()}

    def terminated(self, data: Data) -> jax.Array:
        return self._clearance(data, robots.ids(self.model, "body", "torso"), _TORSO)[0] < _TORSO_RADIUS

    def metrics(self, before: Data, after: Data) -> dict[str, jax.Array]:
        error = jnp.linalg.norm(before.notes["command"][:2] - _planar_velocity(after))
        return {"velocity_error": error, "feet_in_the_air": 1 - after.notes["touching"].mean()}

    def mirror_action(self, action: jax.Array) -> jax.Array:
        """Swaps the left and right joints. Those that roll or yaw also change their sign."""
        names = [self.model.actuator(index).name for index in range(self.model.nu)]
        others = [name.replace(*(robots.SIDES if "left" in name else robots.SIDES[::-1])) for name in names]
        signs = np.array([-1 if "roll" in name or "yaw" in name else 1 for name in names], np.float32)
        return action[np.array([names.index(other) for other in others])] * signs

    def _ground(self, points: jax.Array) -> Any:
        """Returns the height of the ground under points [..., 2 or 3]."""
        return 0

    def control(self, data: Data, action: jax.Array) -> jax.Array:
        return self._home[7:] + 0.5 * action

    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        feet = {"touching": jnp.ones(2, jnp.float32), "phase_time": jnp.zeros(2, jnp.float32)}
        return {**feet, "command": _command(key), "age": jnp.int32(0), "action": jnp.zeros(self.model.nu, jnp.float32)}

    def next_notes(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        """Updates the command and the feet's state. `phase_time` is how long a foot has been on or off the ground."""
        notes, age = before.notes, before.notes["age"] + 1
        touching = (self._clearance(after, self._feet, robots.SOLE) < robots.SOLE_RADIUS + _TOUCH).astype(jnp.float32)
        return {
            "touching": touching,
            "phase_time": jnp.where(touching == notes["touching"], notes["phase_time"], 0) + self.dt,
            "command": jnp.where(age % _COMMAND_STEPS == 0, _command(key), notes["command"]),
            "age": age,
            "action": action,
        }

    def _clearance(self, data: Data, bodies: np.ndarray, points: np.ndarray) -> jax.Array:
        """Returns how far above the ground each body is, at the lowest of these points in its own frame."""
        places = data.xpos[bodies, None] + to_world(data.xquat[bodies, None], points)
        return (places[..., 2] - self._ground(places)).min(axis=1)

    @property
    def _home(self) -> np.ndarray:
        return self.model.key("home").qpos.astype(np.float32)

    @property
    def _feet(self) -> np.ndarray:
        return robots.ids(self.model, "body", "ankle_roll")


def _planar_velocity(data: Data) -> jax.Array:
    return commands.planar_velocity(data.qpos[3:7], data.qvel[:3])


def _command(key: jax.Array) -> jax.Array:
    """Draws a command: speeds forward and sideways in m/s, and a rate of turning in rad/s."""
    return jax.random.uniform(key, (3,), jnp.float32, np.array([0, 0, -1], np.float32), np.array([1, 0, 1], np.float32))
