"""Keeps a running robot at the origin, since far from there float32 would lose the precision of its contacts."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.physics.base import POSITIONS, Derived
from jaxrl.physics.models import pairs

_FREE, _SLIDE = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)
_Sensor = mujoco.mjtSensor
_POSITION_SENSORS = [int(_Sensor.mjSENS_FRAMEPOS), int(_Sensor.mjSENS_SUBTREECOM)]
_BLIND_TO_PLACE = """
    TOUCH ACCELEROMETER VELOCIMETER GYRO FORCE TORQUE MAGNETOMETER JOINTVEL TENDONVEL ACTUATORVEL ACTUATORFRC
    JOINTACTFRC TENDONACTFRC BALLQUAT BALLANGVEL FRAMEQUAT FRAMEXAXIS FRAMEYAXIS FRAMEZAXIS FRAMELINVEL FRAMEANGVEL
    FRAMELINACC FRAMEANGACC SUBTREELINVEL CLOCK
"""
"""The sensors that read the same wherever the robot is."""


class Centring(NamedTuple):
    """How a model's state changes when the robot, and every loose body with it, is moved along the centred axes."""

    in_qpos: np.ndarray
    """How qpos changes for a metre along each centred axis, as [axes, nq]."""
    in_world: np.ndarray
    """The direction of each centred axis in the world, as [axes, 3]."""
    in_sensors: np.ndarray
    """How sensordata changes for a metre along each centred axis, as [axes, nsensordata]."""
    anchored: bool
    """Whether anything, such as a wall or a spring, ties the robot to a place. It is then simulated at its true one."""

    def moved(self, qpos: jax.Array, derived: Derived, offset: jax.Array) -> tuple[jax.Array, Derived]:
        """Returns qpos and the derived fields after a move by `offset`, which has a distance for each centred axis."""
        for axis, (in_qpos, in_world) in enumerate(zip(self.in_qpos, self.in_world, strict=True)):
            qpos = jnp.where(in_qpos != 0, qpos + offset[axis] * in_qpos, qpos)
            moves = dict.fromkeys(POSITIONS, in_world) | {"sensordata": self.in_sensors[axis]}
            derived = derived | {name: derived[name] + offset[axis] * moves[name] for name in derived.keys() & moves}
        return qpos, derived


@functools.lru_cache(maxsize=32)
def of(model: mujoco.MjModel, axes: int, senses: bool = False) -> Centring:
    """Works out a model's centring, for a task that reads its sensors if `senses`.

    Raises ConfigError unless qpos begins with the robot's position on `axes`.
    """
    if not 0 <= axes <= min(3, model.nv) or not all(_is_root_position(model, dof) for dof in range(axes)):
        raise ConfigError(
            f"centred_axes={axes} needs the first {axes} entries of qpos to be the robot's position in the world, as"
            " a free joint or slide joints give it: set centred_axes to 0"
        )
    data, free = mujoco.MjData(model), model.jnt_type == _FREE
    mujoco.mj_kinematics(model, data)
    in_world = np.eye(axes, 3) if axes and free[0] else data.xaxis[:axes]
    in_qpos = np.eye(axes, model.nq)
    for first in model.jnt_qposadr[free]:
        in_qpos[:, first : first + 3] = in_world
    in_sensors = np.zeros((axes, model.nsensordata))
    for first in model.sensor_adr[np.isin(model.sensor_type, _POSITION_SENSORS) & (model.sensor_refid < 0)]:
        in_sensors[:, first : first + 3] = in_world
    anchored = axes > 0 and (
        _meets_fixed_things(model, data, in_world) or _is_tethered(model, axes) or (senses and _senses_place(model))
    )
    return Centring(in_qpos.astype(np.float32), in_world.astype(np.float32), in_sensors.astype(np.float32), anchored)


def _is_root_position(model: mujoco.MjModel, dof: int) -> bool:
    return model.jnt_type[model.dof_jntid[dof]] in (_FREE, _SLIDE) and model.dof_treeid[dof] == 0


def _moving_bodies(model: mujoco.MjModel) -> np.ndarray:
    """Marks the bodies of the robot and of each loose object."""
    return np.isin(model.body_treeid, [0, *model.body_treeid[model.jnt_bodyid[model.jnt_type == _FREE]]])


def _meets_fixed_things(model: mujoco.MjModel, data: mujoco.MjData, directions: np.ndarray) -> bool:
    """Returns whether the robot may touch a geom that stays behind. A plane along the centred axes does not count."""
    moving = _moving_bodies(model)
    if (~moving & (model.body_treeid >= 0)).any():  # Such as a door on its hinge.
        return True
    along = np.abs(data.geom_xmat[:, 2::3] @ directions.T).max(axis=1) < 1e-9
    harmless = moving[model.geom_bodyid] | (along & (model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)))
    return not all(harmless[list(pair.geoms)].all() for pair in pairs.may_touch(model))


def _is_tethered(model: mujoco.MjModel, axes: int) -> bool:
    """Returns whether a force may depend on where a moved joint is. A needless yes only costs precision."""
    joints = np.union1d(model.dof_jntid[:axes], np.flatnonzero(model.jnt_type == _FREE))
    on_joint = np.isin(model.actuator_trntype, [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)])
    from_site = (model.actuator_trntype != int(mujoco.mjtTrn.mjTRN_TENDON)) & ~on_joint
    is_servo = (model.actuator_gaintype != 0) | (model.actuator_biastype != 0)  # A motor has both at 0.
    causes = [
        model.neq or model.nplugin or model.nflex,
        model.jnt_limited[joints] | (model.jnt_stiffness[joints] != 0) | model.jnt_stiffnesspoly[joints].any(axis=1),
        (model.wrap_type != int(mujoco.mjtWrap.mjWRAP_JOINT)) | np.isin(model.wrap_objid, joints),
        on_joint & is_servo & np.isin(model.actuator_trnid[:, 0], joints),
        from_site & (model.actuator_trnid[:, 1] >= 0),
    ]
    return any(np.any(cause) for cause in causes)


def _senses_place(model: mujoco.MjModel) -> bool:
    """Returns whether a sensor may depend on the robot's place, other than by giving the position of a part of it."""
    moving = _moving_bodies(model)
    bodies = {"BODY": np.arange(model.nbody), "XBODY": np.arange(model.nbody), "GEOM": model.geom_bodyid}
    bodies |= {"SITE": model.site_bodyid, "CAMERA": model.cam_bodyid}

    def moves(kind: int, index: int) -> bool:
        return index < 0 or bool(moving[bodies[mujoco.mjtObj(kind).name.removeprefix("mjOBJ_")][index]])

    for sensor in range(model.nsensor):
        kind, target = _Sensor(model.sensor_type[sensor]).name.removeprefix("mjSENS_"), model.sensor_objid[sensor]
        if kind in ("FRAMEPOS", "SUBTREECOM", "SUBTREEANGMOM"):
            ends = (model.sensor_objtype[sensor], target), (model.sensor_reftype[sensor], model.sensor_refid[sensor])
            blind = all(moves(*end) for end in ends) and not model.sensor_cutoff[sensor]
        elif kind == "JOINTPOS":
            blind = model.jnt_type[target] != _SLIDE
        elif kind == "CONTACT":
            blind = not model.sensor_intprm[sensor, 0] >> int(mujoco.mjtConDataField.mjCONDATA_POS) & 1
        else:
            blind = kind in _BLIND_TO_PLACE.split()
        if not blind or model.sensor_history[sensor].any():
            return True
    return False
