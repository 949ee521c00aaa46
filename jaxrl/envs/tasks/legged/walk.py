"""Defines `Walk`, in which any legged robot learns to follow commands from what its own sensors measure."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.envs.mujoco import commands
from jaxrl.envs.mujoco import toolkit as tasks
from jaxrl.envs.mujoco.toolkit import Data, Notes, Term, setting
from jaxrl.envs.tasks.legged.anatomy import Names, Numbers
from jaxrl.envs.tasks.legged.robot import DOWN, ERRORS, LeggedRobot, weight, worked_out


class Walk(LeggedRobot):
    """Follow commands to walk, turn and stand, with any legged robot."""

    mirror: Names = worked_out("each moved joint's twin, with a - if it turns the other way, or [] for no mirror")
    gait: Numbers = worked_out("the share of a stride by which each foot lags", minimum=0, maximum=1)
    stride_frequency: float = worked_out("strides per second", above=0)
    step_height: float = worked_out("how high a foot is lifted, in metres", above=0)
    max_speed: float = worked_out("the fastest command forward or back, in m/s", above=0)
    max_side_speed: float = worked_out("the fastest command sideways, in m/s", minimum=0)
    max_turn: float = worked_out("the fastest command to turn, in rad/s", minimum=0)
    fall_height: float = worked_out("the base's height at which it has fallen, in metres")
    terrain: str = setting("flat", "the ground", choices=("flat", "rough"))
    reset_noise_scale: float = setting(0.05, "noise on the joints' first angles, in radians", minimum=0)
    friction_scale: Numbers = (0.5, 1.25)
    push_every: int = 250

    velocity_weight: float = weight(2.5, "following the commanded velocity")
    turning_weight: float = weight(1.2, "following the commanded turn")
    gait_weight: float = weight(2.5, "lifting each foot in its turn, and none while standing")
    slide_weight: float = weight(0.1, "the cost of feet that slide")
    tilt_weight: float = weight(3.0, "the cost of a tilted base")
    bounce_weight: float = weight(1.0, "the cost of bouncing and rocking")
    crouch_weight: float = weight(40.0, "the cost of a low base, with which more than the feet would touch the ground")
    pose_weight: float = weight(0.2, "the cost of leaving the standing pose")
    crossing_weight: float = weight(4.0, "the cost of a foot that nears those on the other side")
    fall_weight: float = weight(50.0, "the cost of a fall")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.fall_height, jax.Array) and self.fall_height >= self.anatomy.height:
            raise ConfigError(f"env.fall_height must be below the standing base's {self.anatomy.height:.2f} m")

    def make_model(self) -> mujoco.MjSpec:
        spec, scene = super().make_model(), self.anatomy.scene
        if self.terrain == "flat":
            return spec
        return self._terrain.replace_floor(spec, "floor" if self.simplify else scene.model.geom(scene.ground).name)

    @property
    def centred_axes(self) -> int:  # type: ignore[override]
        return super().centred_axes if self.terrain == "flat" else 0

    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        robot_key, own_key, *tile_keys = jax.random.split(key, 4)
        notes = super().first_notes(robot_key, last) | {"phase": jnp.zeros(()), "lifts": jnp.zeros(len(self.feet))}
        notes["command"] = self._command(jax.random.uniform(own_key, (4,), minval=-1))
        if self.terrain == "flat":
            return notes
        earned = None
        if last is not None:
            followed = last.notes["drift"] < 0.35 * self.max_speed * self.max_episode_steps * self.dt
            earned = last.notes["level"] + jnp.where(self.terminated(last), -1, followed & ~self.truncated(last))
        return notes | commands.next_tile(tile_keys, self._terrain, self._terrain.levels // 2, earned)

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        at = self._places
        draws = jax.random.uniform(key, (1 + len(at.angles),), minval=-1)
        qpos = jnp.asarray(at.qpos).at[at.angles].add(self.reset_noise_scale * draws[1:])
        qpos = qpos.at[at.root + 3 : at.root + 7].set(tasks.compose(tasks.about_z(np.pi * draws[0]), self._upright))
        return qpos.at[at.root + 2].add(0.03 * self.anatomy.leg_length), jnp.zeros(self.model.nv)

    def place(self, qpos: jax.Array, notes: Notes) -> jax.Array:
        if self.terrain == "flat":
            return qpos
        known, root = self.anatomy, self._places.root
        reach = np.linalg.norm(known.foot_places[:, :2], axis=1).max() + 0.2 * known.leg_length
        under = notes["spot"] + (reach / 3 * np.mgrid[-3:4, -3:4].reshape(2, -1).T).astype(np.float32)
        return qpos.at[root : root + 2].set(notes["spot"]).at[root + 2].add(self._ground(under).max())

    def next_notes(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        """The command changes every five seconds on average."""
        draws, soles = jax.random.uniform(key, (5,), minval=-1), self._soles(after)
        notes = super().next_notes(key, before, action, after) | {
            "command": jnp.where(abs(draws[4]) < self.dt / 5, self._command(draws[:4]), before.notes["command"]),
            "lifts": (soles[..., 2] - self._ground(soles)).min(axis=1),
        }
        if self.terrain == "rough":
            notes["drift"] = before.notes["drift"] + self._velocity_error(before, after) * self.dt
        return notes

    def observation_terms(self) -> list[Term]:
        feet, critic = np.array(self.anatomy.twin_feet or range(len(self.feet))), ("critic",)
        return [
            *super().observation_terms(),
            commands.command(),
            Term("clock", 2, self._clock, mirror=[-1, -1]),
            Term("lifts", len(feet), lambda data: data.notes["lifts"], mirror=lambda lifts: lifts[feet], keys=critic),
            Term("height", 1, self._height, mirror=[1], keys=critic),
        ]

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, jax.Array]:
        """Each term is relative to the robot's size and speed, so that one set of weights serves all robots."""
        at, known, lifts, speed = self._places, self.anatomy, after.notes["lifts"], self.max_speed
        turns = after.notes["phase"] - np.array(self.gait, np.float32)
        swing = 0.5 if len(self.feet) % 2 == 0 else 1 / len(self.feet)
        wanted = self.step_height * self._is_stepping(before) * jnp.sin(np.pi * jnp.minimum(turns % 1 / swing, 1))
        feet, spin = self._soles(after).mean(axis=1), self._spin(after)
        slides = after.body(self.feet).velocity_at(feet)[:, :2]
        sides = tasks.to_body(self._orientation(after), feet - feet.mean(axis=0))[:, 1]
        rocking = jnp.sum(jnp.square(spin[:2])) * known.leg_length**2
        costs = {
            "slide": jnp.sum(jnp.square(slides).sum(axis=1) * (lifts < 0.07 * self.step_height)) / speed**2,
            "tilt": jnp.sum(jnp.square(self._gravity(after)[:2])),
            "bounce": (0.5 * jnp.square(after.qvel[at.root_dof + 2]) + 0.16 * rocking) / (2.5 * known.leg_length),
            "crouch": jnp.square(jnp.maximum(0.93 * known.height - self._height(after), 0) / known.leg_length),
            "pose": jnp.sum(known.pose_weights * jnp.square(after.qpos[at.angles] - at.qpos[at.angles])),
            "crossing": jnp.mean(jnp.maximum(1 - sides / known.least_sides, 0) * np.isfinite(known.least_sides)),
            "fall": self.terminated(after),
        }
        gains = {
            "velocity": jnp.exp(-self._velocity_error(before, after) / (0.4 * speed)),
            "turning": jnp.exp(
                -jnp.square(before.notes["command"][2] - spin[2]) / jnp.clip(0.52 * self.max_turn**2, 0.04, 0.25)
            ),
            "gait": jnp.maximum(1 - 4 * jnp.mean(jnp.square(lifts - wanted)) / self.step_height**2, -0.5),
        }
        return self._reward_terms(gains, costs, before, action, after)

    def terminated(self, data: Data) -> jax.Array:
        return (self._gravity(data)[2] > -0.6) | (self._height(data) < self.fall_height)

    def truncated(self, data: Data) -> jax.Array:
        if self.terrain == "flat":
            return jnp.bool_(False)
        return self._terrain.is_near_edge(data.qpos[self._places.root :])

    def metrics(self, before: Data, after: Data) -> dict[str, jax.Array]:
        found = super().metrics(before, after) | {"velocity_error": self._velocity_error(before, after)}
        found["feet_in_the_air"] = (after.notes["lifts"] > 0.15 * self.step_height).mean()
        return found | ({"terrain_level": after.notes["level"]} if self.terrain == "rough" else {})

    def controller(self) -> tasks.Controller:
        return tasks.Controller(
            joints=self.joints,
            pose=self.pose,
            command_ranges=[(-most, most) for most in (self.max_speed, self.max_side_speed, self.max_turn)],
            targets=self._targets,
            remember=self._remember,
            zero_notes=ERRORS,
            metadata={"upright": self.anatomy.upright},
        )

    # What a robot's own computer does.

    def _orientation(self, data: Data) -> jax.Array:
        """This and the spin are of a frame on the base that has x forward and z up."""
        return tasks.compose(super()._orientation(data), tasks.inverse(self._upright))

    def _spin(self, data: Data) -> jax.Array:
        return tasks.to_world(self._upright, super()._spin(data))

    @property
    def _upright(self) -> jax.Array:
        return jnp.array(self.anatomy.upright, jnp.float32)

    def _remember(self, data: Data, action: jax.Array) -> Notes:
        """The clock runs while a command is given, and otherwise until the foot that is in the air has landed."""
        phase = data.notes["phase"] + self.stride_frequency * self.dt * self._is_stepping(data)
        landed = jnp.floor(2 * phase) / 2
        phase = jnp.where(~self._is_commanded(data) & (landed > data.notes["phase"]), landed, phase)
        return super()._remember(data, action) | {"phase": phase - jnp.floor(phase)}

    def _is_commanded(self, data: Data) -> jax.Array:
        return (abs(data.notes["command"]).sum() > 0.02 * self.max_speed) | (not self.anatomy.can_balance)

    def _is_stepping(self, data: Data) -> jax.Array:
        return self._is_commanded(data) | (jnp.floor(2 * data.notes["phase"]) < 2 * data.notes["phase"])

    def _clock(self, data: Data) -> jax.Array:
        return commands.clock(data.notes["phase"]) * self._is_stepping(data)

    # What only the simulation knows.

    def _command(self, draws: jax.Array) -> jax.Array:
        """Takes four draws within ±1. One command in seven is to stand, and three are along one axis alone."""
        command = draws[:3] * jnp.array([self.max_speed, self.max_side_speed, self.max_turn])
        kind = jnp.floor(3.5 * (draws[3] + 1))
        return jnp.where((kind > 3) | (kind == np.arange(3)), command, 0)

    def _velocity_error(self, before: Data, after: Data) -> jax.Array:
        first = self._places.root_dof
        planar = commands.planar_velocity(self._orientation(after), after.qvel[first : first + 3])
        return jnp.sqrt(jnp.square(before.notes["command"][:2] - planar).sum())

    def _soles(self, data: Data) -> jax.Array:
        """Returns the lowest points of the balls that span each sole, as [feet, balls, 3]."""
        feet, soles = self._places.feet, self.anatomy.soles.astype(np.float32)
        soles = soles[:, :1] if (soles == soles[:, :1]).all() else soles
        return data.xpos[feet, None] + tasks.to_world(data.xquat[feet, None], soles[..., :3]) + soles[..., 3:] * DOWN

    def _height(self, data: Data) -> jax.Array:
        root = self._places.root
        return data.qpos[root + 2] - self._ground(data.qpos[root : root + 3])

    def _ground(self, points: jax.Array) -> jax.Array:
        return self._terrain.height(points) if self.terrain == "rough" else jnp.float32(self._places.ground)

    @property
    def _terrain(self) -> tasks.Terrain:
        """The policy is blind, so the highest stair is about as high as a step."""
        return tasks.Terrain(0, scale=self.anatomy.usual["step_height"] / 0.23, stretch=self.anatomy.leg_length / 0.45)

    @property
    def _is_on_our_ground(self) -> bool:
        return self.simplify or self.terrain == "rough"

    def _usual(self) -> dict[str, Any]:
        return self.anatomy.usual | {"push_speed": round(self.anatomy.usual["max_speed"] / 2, 2)}

    def _remarks(self) -> list[str]:
        return [
            f"  feet=[{','.join(self.feet)}] gait=[{','.join(f'{lag:g}' for lag in self.gait)}]",
            "  " + " ".join(f"{name}={getattr(self, name):g}" for name in self.anatomy.usual),
            *["It cannot balance on its feet, so it steps on the spot when told to stand"]
            * (not self.anatomy.can_balance),
        ]

    @property
    def _preset_name(self) -> str:
        return "walk-biped" if len(self.feet) == 2 else "walk"
