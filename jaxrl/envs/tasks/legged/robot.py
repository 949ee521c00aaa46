"""Defines `LeggedRobot`: a robot from any file, with the servos, the sensors and the faults of a real one."""

import abc
import copy
import functools
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium import spaces

from jaxrl.config import kept
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import internal
from jaxrl.envs.mujoco import commands
from jaxrl.envs.mujoco import toolkit as tasks
from jaxrl.envs.mujoco.toolkit import Data, Notes, Term, setting
from jaxrl.envs.tasks.legged import anatomy, facing, models, scene, table
from jaxrl.envs.tasks.legged.anatomy import Anatomy, Names, Numbers
from jaxrl.physics.models import archives, revision

DOWN = np.array([0, 0, -1], np.float32)
ERRORS = ("joint_bias", "gyro_bias", "tilt_bias")
"""The notes with this episode's errors of the sensors. A real robot brings its own."""
_MOST_ACTION = 4


def worked_out(about: str, **limits: Any) -> Any:
    return setting(None, f"{about}; by default from the model", optional=True, **limits)


def weight(default: float, about: str) -> Any:
    return setting(default, f"weight of {about}", minimum=0)


class Places(NamedTuple):
    """Where the robot's parts are in one model's arrays."""

    base: int
    root: int
    root_dof: int
    angles: np.ndarray
    dofs: np.ndarray
    """These two are of the joints that the policy moves."""
    feet: np.ndarray
    controls: np.ndarray
    """For each actuator, its joint's place among the driven ones."""
    qpos: np.ndarray
    ground: float


class LeggedRobot(tasks.TermTask):
    """The actions move the targets of the robot's servos.

    The observation's `policy` has only what a robot can measure. Its `critic` has more.
    """

    robot: str = setting("", "the robot's MJCF or URDF file")
    up: str = worked_out("the base's axis that points up", choices=tuple(facing.AXES))
    forward: str = worked_out("the base's axis that points forward", choices=tuple(facing.AXES))
    joints: Names = worked_out("the joints that have motors")
    held: Names = worked_out("those of them that only hold their pose, such as the arms'")
    feet: Names = worked_out("the bodies that it stands on")
    pose: Numbers = worked_out("each joint's angle as it stands, in radians")
    stiffness: Numbers = worked_out("each servo's gain, in N·m/rad", above=0)
    damping: Numbers = worked_out("each servo's damping, in N·m·s/rad", minimum=0)
    action_scale: Numbers = worked_out("how far an action of 1 moves each joint's target", above=0)
    simplify: bool = setting(True, "train on a simpler model; evaluations are on the file's own")

    max_joint_speed: Numbers = setting((), "each motor's speed without load, at which its torque is gone", above=0)
    max_latency_ms: int = setting(20, "each episode's targets arrive up to this late", minimum=0, maximum=200)
    servo_spread: float = setting(0.15, "each servo's gains are off by up to this share", minimum=0, maximum=0.9)
    bias_scale: float = setting(1.0, "factor on each episode's errors of encoders, gyro and orientation", minimum=0)
    history: int = setting(1, "how many earlier readings the policy also sees", minimum=0, maximum=32)
    mass_scale: Numbers = (0.85, 1.15)
    push_speed: float = worked_out("the most that a push changes the speed along x and along y, in m/s", minimum=0)
    max_episode_steps: int = 500

    torque_weight: float = weight(0.1, "the cost of torque")
    action_rate_weight: float = weight(0.01, "the cost of changing the action")

    anatomy: Anatomy = internal(None)
    source: str = internal("")
    """The file that is read: `robot`, or a run folder's copy of it."""
    derived: tuple[tuple[str, Any], ...] = internal(())
    """The settings that were worked out, with their values."""
    is_scored: bool = internal(False)

    reads = ("xpos", "xquat", "cvel", "subtree_com", "qfrc_actuator")

    def __post_init__(self) -> None:
        """Fills in each setting that is None. One that was filled in before follows a change of the others."""
        super().__post_init__()
        if not self.robot:
            raise ConfigError("the task needs a robot: add env.robot=FILE, an MJCF or a URDF file")
        own = vars(self)
        own |= {name: None for name, was in self.derived if not isinstance(own[name], jax.Array) and own[name] == was}
        own["source"], own["robot"] = kept.located(self.robot, "robot", self.source)
        names = [name for name in anatomy.Settings._fields if name in own]
        given = anatomy.Settings(**{name: own[name] for name in names})
        own["anatomy"] = anatomy.of(scene.read(revision(Path(self.source))), given)
        known = {name: getattr(self.anatomy.settings, name) for name in names}
        own["derived"] = tuple((name, one) for name, one in (known | self._usual()).items() if own[name] is None)
        own |= dict(self.derived) | known

    def describe(self) -> str:
        """Returns a table of what the task knows of the robot, and of what it simplifies."""
        lines = [*table.of(self.anatomy), *self._remarks()]
        if self.simplify:
            lines.append(f"Simplified for training, and not in evaluations: {'; '.join(self._simplified.changes)}")
        return "\n".join(lines)

    # The model.

    def make_model(self) -> mujoco.MjSpec:
        return (self._simplified.spec if self.simplify else self.anatomy.spec).copy()

    @property
    def substeps(self) -> int:
        return round(models.period(self.anatomy.scene.model) / self.model.opt.timestep)

    @property
    def centred_axes(self) -> int:  # type: ignore[override]
        return 2 if self.simplify else 0

    @property
    def reads_substeps(self) -> bool:  # type: ignore[override]
        return self.is_scored  # A torque peaks as its target changes, which the last physics step does not show.

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-_MOST_ACTION, _MOST_ACTION, self.anatomy.moved.shape)

    def carries_reads(self) -> bool:
        return False

    # An episode.

    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        sizes, past = (1, 3, 3, len(self.anatomy.moved), len(self.joints)), self.history
        draws = jax.random.uniform(key, (sum(sizes),), minval=-1)
        latency, gyro, tilt, angles, gains = jnp.split(draws, np.cumsum(sizes)[:-1])
        errors = 0.02 * angles, 0.05 * gyro, 0.02 * tilt
        notes = {name: self.bias_scale * one for name, one in zip(ERRORS, errors, strict=True)}
        notes |= {"gains": 1 + self.servo_spread * gains, "action": jnp.zeros(len(angles))}
        waiting = int(np.ceil(self._most_delay - 1e-6))
        notes |= {"delay": abs(latency[0]) * self._most_delay, "sent": jnp.tile(jnp.array(self.pose), (waiting, 1))}
        notes |= {"gyros": jnp.zeros((past, 3)), "angles": jnp.zeros((past, len(angles)))} if past else {}
        return notes | ({"peaks": jnp.zeros(len(self.joints))} if self.is_scored else {})

    def fields(self, notes: Notes) -> dict[str, jax.Array]:
        model, controls = self.model, self._places.controls
        gains, varied = notes["gains"][controls, None], model.actuator_biasprm
        if len(self.max_joint_speed):  # A servo's damping also makes up for its motor's drag, and that part stays.
            varied = np.zeros_like(varied)
            varied[:, 1:3] = -np.c_[self.stiffness, self.damping][controls] * (model.actuator_gainprm[:, :1] > 0)
        bias = gains * varied + (model.actuator_biasprm - varied)
        return {"actuator_gainprm": gains * model.actuator_gainprm, "actuator_biasprm": bias}

    def control(self, data: Data, action: jax.Array) -> jax.Array:
        """A delay between two whole steps mixes the targets of both."""
        sent = self._sent(data, action)
        shares = jnp.maximum(1 - abs(np.arange(len(sent)) - data.notes["delay"]), 0)
        return (shares[:, None] * sent).sum(axis=0)[self._places.controls]

    def next_notes(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        notes = self._remember(before, action) | {"sent": self._sent(before, action)[:-1]}
        if self.is_scored:
            dofs = np.array([self.model.joint(name).dofadr[0] for name in self.joints])
            notes["peaks"] = jnp.maximum(before.notes["peaks"], abs(after.substeps.qfrc_actuator[:, dofs]).max(axis=0))
        return notes

    def observation_terms(self) -> list[Term]:
        count = len(self.anatomy.moved)
        joints: Any = self._mirrored if self.anatomy.mirror else np.ones(count)

        def earlier(name: str, age: int) -> Any:
            return lambda data: data.notes[name][age]

        terms = [
            commands.gyro(self._gyro),
            commands.gravity(lambda data: self._gravity(data) + data.notes["tilt_bias"]),
            Term("angles", count, self._angles, mirror=joints, noise=0.01),
            Term("rates", count, lambda data: data.qvel[self._places.dofs], mirror=joints, noise=0.7),
            Term("action", count, lambda data: data.notes["action"], mirror=joints),
            Term("velocity", 3, self._velocity, mirror=[1, -1, 1], keys=("critic",)),
        ]
        for age in range(self.history):
            terms.append(commands.gyro(earlier("gyros", age))._replace(name=f"gyro_{age + 1}"))
            terms.append(Term(f"angles_{age + 1}", count, earlier("angles", age), mirror=joints, noise=0.01))
        return terms

    def metrics(self, before: Data, after: Data) -> dict[str, jax.Array]:
        peaks = zip(self.joints, after.notes["peaks"], strict=True) if self.is_scored else ()
        return {"fell": jnp.asarray(self.terminated(after))} | {f"peak_torque/{name}": peak for name, peak in peaks}

    @property
    def mirror_action(self) -> Any:
        return self._mirrored if self.anatomy.mirror else None

    @property
    def mirror_obs(self) -> Any:
        return super().mirror_obs if self.anatomy.mirror else None

    # What a robot's own computer does.

    def _resting_targets(self, data: Data) -> Any:
        """Returns the joints' targets for an action of zero."""
        return np.array(self.pose, np.float32)

    def _targets(self, data: Data, action: jax.Array) -> jax.Array:
        moved = self.anatomy.moved
        places = np.full(len(self.joints), len(moved))
        places[moved] = range(len(moved))
        return jnp.append(action, 0)[places] * np.array(self.action_scale, np.float32) + self._resting_targets(data)

    def _remember(self, data: Data, action: jax.Array) -> Notes:
        latest = {"gyros": self._gyro(data), "angles": self._angles(data)} if self.history else {}
        pushed = {name: jnp.concatenate([one[None], data.notes[name]])[:-1] for name, one in latest.items()}
        return {"action": action, **pushed}

    def _orientation(self, data: Data) -> jax.Array:
        return data.qpos[self._places.root + 3 : self._places.root + 7]

    def _gravity(self, data: Data) -> jax.Array:
        return tasks.to_body(self._orientation(data), DOWN)

    def _gyro(self, data: Data) -> jax.Array:
        return self._spin(data) + data.notes["gyro_bias"]

    def _angles(self, data: Data) -> jax.Array:
        return data.qpos[self._places.angles] - self._places.qpos[self._places.angles] + data.notes["joint_bias"]

    # What only the simulation knows.

    def _sent(self, data: Data, action: jax.Array) -> jax.Array:
        """Returns the targets that are on their way to the servos, with those of this action first."""
        return jnp.concatenate([self._targets(data, action)[None], data.notes["sent"]])

    def _spin(self, data: Data) -> jax.Array:
        return data.qvel[self._places.root_dof + 3 : self._places.root_dof + 6]

    def _velocity(self, data: Data) -> jax.Array:
        return tasks.to_body(self._orientation(data), data.qvel[self._places.root_dof : self._places.root_dof + 3])

    def _reward_terms(self, gains: Notes, costs: Notes, before: Data, action: jax.Array, after: Data) -> Notes:
        """Weighs each rate with the setting of its name, and adds the costs of torque and of changing the action."""
        usual = np.multiply(self.stiffness, self.action_scale, dtype=np.float32)[self.anatomy.moved]
        costs = costs | {
            "torque": jnp.mean(jnp.square(after.qfrc_actuator[self._places.dofs] / usual)),
            "action_rate": jnp.sum(jnp.square(action - before.notes["action"])),
        }
        rates = gains | {name: -1.0 * cost for name, cost in costs.items()}
        return {f"reward_{name}": getattr(self, f"{name}_weight") * rate * self.dt for name, rate in rates.items()}

    def _mirrored(self, values: jax.Array) -> jax.Array:
        assert self.anatomy.mirror
        return values[self.anatomy.mirror.twins] * self.anatomy.mirror.signs.astype(np.float32)

    @property
    def _most_delay(self) -> float:
        return self.max_latency_ms / 1000 / self.dt

    @property
    def _places(self) -> Places:
        return _places_in(self.model, self.anatomy, self._is_on_our_ground)

    @property
    def _is_on_our_ground(self) -> bool:
        return self.simplify

    @property
    def _simplified(self) -> models.Simplified:
        return models.simplified(self.anatomy)

    @abc.abstractmethod
    def _usual(self) -> dict[str, Any]:
        """Returns the values for those of the task's own settings that are worked out."""

    @abc.abstractmethod
    def _remarks(self) -> list[str]:
        """Returns the lines of `describe` that follow the joints."""

    # What a run asks for.

    @property
    def _description(self) -> str:
        return self.describe()

    def _kept_files(self) -> dict[str, bytes]:
        return {kept.place_of(self.robot, "robot"): archives.of(self.anatomy.scene.spec)}

    def _for_scoring(self) -> Self:
        other, placement = copy.copy(self), self._own_placement
        vars(other).update(simplify=False, is_scored=True)
        if placement:
            vars(other).update(backend="mujoco", _own_placement=placement._replace(physics="mujoco"))
        return other


@functools.lru_cache(maxsize=32)
def _places_in(model: mujoco.MjModel, known: Anatomy, is_on_our_ground: bool) -> Places:
    file, names = known.scene.model, known.settings.joints
    base, qpos = model.body(file.body(known.scene.base).name).id, np.array(model.qpos0, np.float32)
    free, moved = model.body_jntadr[base], [model.joint(names[place]) for place in known.moved]
    own, theirs = models.same_joints(model, file, base)
    qpos[own] = known.qpos[theirs]
    ground = 0.0 if is_on_our_ground else known.scene.ground_height
    qpos[model.jnt_qposadr[free] + 2] = ground + known.height
    return Places(
        base=base,
        root=model.jnt_qposadr[free],
        root_dof=model.jnt_dofadr[free],
        angles=np.array([joint.qposadr[0] for joint in moved]),
        dofs=np.array([joint.dofadr[0] for joint in moved]),
        feet=np.array([model.body(name).id for name in known.settings.feet]),
        controls=np.array([names.index(model.joint(joint).name) for joint in model.actuator_trnid[:, 0]]),
        qpos=qpos,
        ground=ground,
    )
