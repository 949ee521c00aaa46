"""Unitree's Go1 trots as it is commanded to, on a flat floor or on rough ground.

Copy this file for your own robot, and import from `jaxrl.tasks` in place of `toolkit`.
"""

from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium import spaces

from jaxrl import ConfigError
from jaxrl.envs.mujoco import toolkit as tasks
from jaxrl.envs.mujoco.toolkit import Data, Notes, Term, commands, setting

_DOWN = np.array([0, 0, -1], np.float32)
_POSE_WEIGHTS = np.array([2, 0.5, 0.3] * 4, np.float32)
_TROT = np.array([1, -1, -1, 1], np.float32)
"""Diagonal feet swing together."""


class Go1Flat(tasks.TermTask):
    """Follow velocity commands on a flat floor. The 12 actions move the targets of the joints' servos.

    The observation's `policy` has noise. Its `critic` has the same without noise, and the heights of feet and trunk.
    """

    reset_noise_scale: float = setting(0.1, "noise on the joints' first angles, in radians", minimum=0)
    max_speed: float = setting(1.0, "the fastest forward or backward command, in m/s; sideways it is half", minimum=0)
    max_turn: float = setting(1.0, "the fastest command to turn, in rad/s", minimum=0)
    max_delay: int = setting(0, "each episode's actions arrive up to this many steps late", minimum=0)
    servo_spread: float = setting(0.1, "each servo's gains are off by up to this share", minimum=0, maximum=0.9)
    mass_scale: tuple[float, ...] = (0.85, 1.15)
    friction_scale: tuple[float, ...] = (0.5, 1.25)
    push_every: int = 250

    substeps = 4
    centred_axes = 2
    reads = ("sensordata", "geom_xpos")

    # For another quadruped, change these. It needs a keyframe "home", and its legs in left-right pairs, each with one
    # joint about x and then two about y.
    feet: ClassVar[tuple[str, ...]] = ("FR", "FL", "RR", "RL")
    """The spheres that are its feet: the front pair, and then the rear pair in the same order."""
    stiffness: ClassVar[float] = 35.0
    damping: ClassVar[float] = 0.5
    strides_per_second: ClassVar[float] = 2.0
    step_height: ClassVar[float] = 0.07

    @property
    def model_file(self) -> Path:
        return tasks.package_file("mujoco_playground", "_src/locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml")

    def read_robot(self) -> mujoco.MjSpec:
        return tasks.read_spec(self.model_file)

    def make_model(self) -> mujoco.MjSpec:
        """Gives the robot servos, an IMU at the middle of its trunk, and a floor that only its feet touch."""
        spec = self.read_robot()
        if not spec.key("home") or not all(map(spec.geom, self.feet)):
            raise ConfigError(f"the robot needs a keyframe 'home' and the geoms {self.feet}: add them in `read_robot`")
        spec.option.timestep, spec.option.iterations, spec.option.ls_iterations = 0.005, 50, 50
        spec.option.cone, spec.option.impratio, spec.option.disableflags = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1, 0
        for sensor in spec.sensors:
            spec.delete(sensor)
        for geom in spec.geoms:
            geom.contype, geom.conaffinity, geom.margin = 0, geom.name in self.feet, 0
        spec.worldbody.first_body().add_site(name="middle")
        kinds, imu = mujoco.mjtSensor, {"objtype": mujoco.mjtObj.mjOBJ_SITE, "objname": "middle"}
        spec.add_sensor(name="velocity", type=kinds.mjSENS_VELOCIMETER, **imu)
        spec.add_sensor(name="gyro", type=kinds.mjSENS_GYRO, **imu)
        spec.add_sensor(name="orientation", type=kinds.mjSENS_FRAMEQUAT, **imu)
        for foot in self.feet:
            spec.add_sensor(name=foot, type=kinds.mjSENS_FRAMELINVEL, objtype=mujoco.mjtObj.mjOBJ_GEOM, objname=foot)
        return tasks.add_floor(tasks.add_servos(spec, self.stiffness, self.damping), friction=0.8)

    @property
    def home(self) -> np.ndarray:
        return self.model.key("home").qpos.astype(np.float32)

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-3, 3, (12,))

    def carries_reads(self) -> bool:
        return False  # The notes keep the sensors' readings, so a reset needs no physics.

    def action_delay(self) -> tuple[int, int]:
        return 0, self.max_delay

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        draws = jax.random.uniform(key, (13,), jnp.float32, -1, 1)
        angles = self.home[7:] + self.reset_noise_scale * draws[1:]
        return jnp.concatenate([self.home[:3] - 0.03 * _DOWN, tasks.about_z(np.pi * draws[0]), angles]), jnp.zeros(18)

    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        draws = jax.random.uniform(key, (16,), jnp.float32, -1, 1)
        still = {"velocity": jnp.zeros(3), "gyro": jnp.zeros(3), "gravity": jnp.array(_DOWN), "lifts": jnp.zeros(4)}
        drawn = {"command": self._command(draws[:3]), "phase": draws[3], "gains": 1 + self.servo_spread * draws[4:]}
        return still | drawn | {"action": jnp.zeros(12)}

    def fields(self, notes: Notes) -> dict[str, jax.Array]:
        gains, model = notes["gains"][:, None], self.model
        return {"actuator_gainprm": gains * model.actuator_gainprm, "actuator_biasprm": gains * model.actuator_biasprm}

    def control(self, data: Data, action: jax.Array) -> jax.Array:
        return self.home[7:] + 0.3 * action

    def next_notes(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        """Reads the sensors and moves the gait's clock on. The command changes every ten seconds on average."""
        draws, feet = jax.random.uniform(key, (4,), jnp.float32, -1, 1), after.geom(self.feet).xpos
        return {
            "velocity": after.sensor("velocity").data,
            "gyro": after.sensor("gyro").data,
            "gravity": tasks.to_body(after.sensor("orientation").data, _DOWN),
            "lifts": feet[:, 2] - self.ground(feet) - self.model.geom(self.feet[0]).size[0],
            "command": jnp.where(abs(draws[3]) < self.dt / 10, self._command(draws[:3]), before.notes["command"]),
            "phase": (before.notes["phase"] + self.strides_per_second * self.dt) % 1,
            "action": action,
        }

    def observation_terms(self) -> list[Term]:
        return [
            commands.velocity(lambda data: data.notes["velocity"]),
            commands.gyro(lambda data: data.notes["gyro"]),
            commands.gravity(lambda data: data.notes["gravity"]),
            commands.command(),
            Term("clock", 2, lambda data: commands.clock(data.notes["phase"]), mirror=[-1, -1]),
            Term("angles", 12, lambda data: data.qpos[7:] - self.home[7:], mirror=self.mirror_action, noise=0.02),
            Term("rates", 12, lambda data: data.qvel[6:], mirror=self.mirror_action, noise=1.0),
            Term("action", 12, lambda data: data.notes["action"], mirror=self.mirror_action),
            Term("lifts", 4, lambda data: data.notes["lifts"], mirror=_other_side, keys=("critic",)),
            Term("height", 1, self._height, mirror=[1], keys=("critic",)),
        ]

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, Any]:
        notes, lifts = after.notes, after.notes["lifts"]
        wanted = self.step_height * jnp.maximum(_TROT * jnp.sin(2 * np.pi * notes["phase"]), 0)
        slides = jnp.sum(jnp.square(after.sensor(self.feet).data[:, :2]), axis=1)
        rates = {
            "velocity": 2 * jnp.exp(-self._velocity_error(before, after) / 0.4),
            "turning": jnp.exp(-jnp.square(before.notes["command"][2] - notes["gyro"][2]) / 0.25),
            "gait": jnp.exp(-jnp.sum(jnp.square(lifts - wanted)) / self.step_height**2 * 2),
            "slide": -0.1 * jnp.sum(slides * (lifts < 0.005)),
            "tilt": -3 * jnp.sum(jnp.square(notes["gravity"][:2])),
            "bounce": -0.5 * jnp.square(notes["velocity"][2]) - 0.03 * jnp.sum(jnp.square(notes["gyro"][:2])),
            "pose": -0.3 * jnp.sum(_POSE_WEIGHTS * jnp.square(after.qpos[7:] - self.home[7:])),
            "action_rate": -0.01 * jnp.sum(jnp.square(action - before.notes["action"])),
            "fall": -50.0 * self.terminated(after),
        }
        return {f"reward_{name}": rate * self.dt for name, rate in rates.items()}

    def terminated(self, data: Data) -> jax.Array:
        return (data.notes["gravity"][2] > -0.5) | (self._height(data) < 0.4 * self.home[2])

    def metrics(self, before: Data, after: Data) -> dict[str, jax.Array]:
        in_the_air = after.notes["lifts"] > 0.01
        return {"velocity_error": self._velocity_error(before, after), "feet_in_the_air": in_the_air.mean()}

    def mirror_action(self, action: jax.Array) -> jax.Array:
        """Swaps the legs, and negates the joints that rotate about x."""
        return _other_side(action) * np.array([-1, 1, 1] * 4, np.float32)

    def ground(self, points: jax.Array) -> Any:
        """Returns the height of the ground under points [..., 3]."""
        return 0

    def _command(self, draws: jax.Array) -> jax.Array:
        """Returns speeds forward and to the left in m/s, and a rate of turning in rad/s, for three draws within ±1."""
        return draws * jnp.array([self.max_speed, self.max_speed / 2, self.max_turn])

    def _height(self, data: Data) -> jax.Array:
        return data.qpos[2] - self.ground(data.qpos[:3])

    def _velocity_error(self, before: Data, after: Data) -> jax.Array:
        """Returns how far the trunk's velocity along the ground is from the command, in m/s."""
        return jnp.linalg.norm(before.notes["command"][:2] - commands.planar_velocity(after.qpos[3:7], after.qvel[:3]))


class Go1Rough(Go1Flat):
    """Follow the commands on stairs, boxes, noise and slopes. The observation's `scan` has 9×5 ground heights."""

    terrain_seed: int = setting(0, "fixes the generated ground", minimum=0)
    max_start_level: int = setting(5, "an env's first level is at most this", minimum=0, maximum=9)

    centred_axes = 0
    step_height: ClassVar[float] = 0.1

    @property
    def terrain(self) -> tasks.Terrain:
        return tasks.Terrain(self.terrain_seed, scale=0.6)

    def make_model(self) -> mujoco.MjSpec:
        return self.terrain.replace_floor(super().make_model())

    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        """Picks the tile. A robot that fell goes down a level, and one that followed its commands goes up."""
        (own_key, *tile_keys), earned = jax.random.split(key, 3), None
        if last is not None:
            followed = last.notes["drift"] < 0.3 * self.max_episode_steps * self.dt
            earned = last.notes["level"] + jnp.where(self.terminated(last), -1, followed & ~self.truncated(last))
        tile = commands.next_tile(tile_keys, self.terrain, self.max_start_level + 1, earned)
        return super().first_notes(own_key, last) | tile

    def place(self, qpos: jax.Array, notes: Notes) -> jax.Array:
        under = notes["spot"] + 0.1 * np.mgrid[-3:4, -3:4].reshape(2, -1).T.astype(np.float32)
        return qpos.at[:2].set(notes["spot"]).at[2].add(self.ground(under).max())

    def next_notes(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        drift = before.notes["drift"] + self._velocity_error(before, after) * self.dt
        return super().next_notes(key, before, action, after) | {"drift": drift}

    def observation_terms(self) -> list[Term]:
        scan = Term("scan", 45, self._scan, mirror=lambda scan: scan.reshape(9, 5)[:, ::-1], noise=0.02, keys=("scan",))
        return [*super().observation_terms(), scan]

    def truncated(self, data: Data) -> jax.Array:
        return self.terrain.is_near_edge(data.qpos)

    def metrics(self, before: Data, after: Data) -> dict[str, jax.Array]:
        return super().metrics(before, after) | {"terrain_level": after.notes["level"]}

    def ground(self, points: jax.Array) -> jax.Array:
        return self.terrain.height(points)

    def _scan(self, data: Data) -> jax.Array:
        """Returns how far the ground is below where the standing robot's feet would be, at 9×5 points around it."""
        points = 0.12 * np.mgrid[-4:5, -2:3].transpose(1, 2, 0).astype(np.float32)
        return data.qpos[2] - self.home[2] - self.terrain.scan(data.qpos, points)


def _other_side(values: jax.Array) -> jax.Array:
    """Swaps each leg's values with those of the other leg of its pair."""
    return values.reshape(2, 2, -1)[:, ::-1].ravel()
