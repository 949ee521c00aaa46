"""Keeps a running robot at the origin, since far from there float32 would lose the precision of its contacts."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.physics import pairs
from jaxrl.physics.base import POSITIONS, Derived

_FREE, _SLIDE = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)


class Centring(NamedTuple):
    """How a model's state changes when the robot, and every loose body with it, is moved along the centred axes."""

    in_qpos: np.ndarray
    """How qpos changes for a metre along each centred axis, as [axes, nq]."""
    in_world: np.ndarray
    """The direction of each centred axis in the world, as [axes, 3]."""
    anchored: bool
    """Whether anything, such as a wall or a spring, ties the robot to a place. It is then simulated at its true one."""

    def moved(self, qpos: jax.Array, derived: Derived, offset: jax.Array) -> tuple[jax.Array, Derived]:
        """Returns qpos and the derived fields after a move by `offset`, which has a distance for each centred axis."""
        for distance, in_qpos, in_world in zip(offset, self.in_qpos, self.in_world, strict=False):
            qpos = jnp.where(in_qpos != 0, qpos + distance * in_qpos, qpos)
            derived = derived | {name: derived[name] + distance * in_world for name in derived.keys() & POSITIONS}
        return qpos, derived


@functools.lru_cache(maxsize=32)
def of(model: mujoco.MjModel, axes: int) -> Centring:
    """Works out a model's centring. Raises ConfigError unless qpos begins with the robot's position on `axes`."""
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
    anchored = axes > 0 and (_meets_fixed_things(model, data, in_world) or _is_tethered(model, axes))
    return Centring(in_qpos.astype(np.float32), in_world.astype(np.float32), anchored)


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
