"""Works out the servos' gains from a robot's weight and inertia, and tries whether it stands with them.

A file's own gains are not used, since many cannot hold the robot up, and some are far stiffer than hardware is.
"""

from collections.abc import Sequence

import mujoco
import numpy as np

from jaxrl.envs.mujoco import driven, specs
from jaxrl.envs.tasks.legged.scene import Scene
from jaxrl.envs.tasks.legged.skeleton import Leg, Skeleton, mean_length, tilt
from jaxrl.physics import models

_SAG = 0.3
"""How far, in radians, a leg's joint gives way while half of the legs carry the robot."""
_SQUARED_RATE = (2 * np.pi * 3) ** 2
"""A joint is stiff enough to swing its own motor, or what it holds, three times a second."""
_TRIAL_SECONDS = 1.5


def units(model: mujoco.MjModel, joints: Sequence[int], length: float) -> np.ndarray:
    """Returns for each joint how much of its own unit moves a foot as far as a radian does."""
    return np.where(model.jnt_type[list(joints)] == mujoco.mjtJoint.mjJNT_HINGE, 1, length / 2)


def foot_jacobian(skeleton: Skeleton, leg: Leg) -> np.ndarray:
    """Returns how the middle of the sole moves with each driven joint, as [3, joints]."""
    model, jacobian = skeleton.model, np.zeros((3, skeleton.model.nv))
    mujoco.mj_jac(
        model, skeleton.data, jacobian, None, skeleton.in_world(leg.foot, skeleton.sole(leg)).mean(axis=0), leg.foot
    )
    return jacobian[:, model.jnt_dofadr[skeleton.driven]]


def stiffness(skeleton: Skeleton, legs: Sequence[Leg], factor: float) -> np.ndarray:
    model, data, joints = skeleton.model, skeleton.data, skeleton.driven
    dofs, bodies, gravity = model.jnt_dofadr[joints], model.jnt_bodyid[joints], np.linalg.norm(model.opt.gravity)
    length, weight = mean_length(legs), model.body_subtreemass[skeleton.scene.base] * gravity
    unit, (carried, lightest) = units(model, joints, length), _inertias(skeleton)
    lever = max((abs(foot_jacobian(skeleton, leg)[2]) * unit)[np.isin(joints, leg.joints)].max() for leg in legs)
    of_a_leg = weight / (len(legs) // 2) * max(lever / _SAG, length * (0.45 if len(legs) == 2 else 1))
    arm = np.linalg.norm(data.subtree_com[bodies] - data.xanchor[joints], axis=1)
    of_others = np.maximum(
        10 * model.body_subtreemass[bodies] * gravity * np.maximum(arm, 0.1 * length) / unit**2, carried * _SQUARED_RATE
    )
    is_of_a_leg = np.isin(joints, [joint for leg in legs for joint in leg.joints])
    least = np.maximum(15 * model.dof_damping[dofs], model.dof_armature[dofs] * _SQUARED_RATE)
    wanted = np.maximum(factor * np.where(is_of_a_leg, of_a_leg / unit**2, of_others), least)
    return np.minimum(wanted, 0.4 * lightest / model.opt.timestep**2)


def damping(skeleton: Skeleton, stiffness: np.ndarray) -> np.ndarray:
    """It stays low enough for a controller that computes its torques once in each of the file's time steps."""
    model, lightest = skeleton.model, _inertias(skeleton)[1]
    wanted = np.maximum(stiffness / 30, np.sqrt(stiffness * lightest))
    wanted = np.maximum(wanted - model.dof_damping[model.jnt_dofadr[skeleton.driven]], stiffness / 100)
    return np.minimum(wanted, 0.7 * lightest / model.opt.timestep)


def _inertias(skeleton: Skeleton) -> tuple[np.ndarray, np.ndarray]:
    """Returns each driven joint's inertia with all the others fixed, and with all free.

    The second includes what the joint's own damping adds within a time step.
    """
    model, data = skeleton.model, skeleton.data
    with models.quietly():
        mujoco.mj_fwdPosition(model, data)
    columns = np.zeros((model.nv, model.nv))
    for column, unit in zip(columns, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, column, unit)
    dofs, damped = model.jnt_dofadr[skeleton.driven], columns + np.diag(model.opt.timestep * model.dof_damping)
    return np.diag(columns)[dofs], 1 / np.diag(np.linalg.inv(damped))[dofs]


def fitted(
    scene: Scene, names: Sequence[str], stiffness: Sequence[float], damping: Sequence[float], speeds: Sequence[float]
) -> mujoco.MjSpec:
    """Returns the scene with a servo on each of these joints, in place of its actuators, and with their torque limits.

    With `speeds`, the torque that a motor can give along its motion falls to nothing at that speed, as a DC motor's
    does. A second actuator is that back-EMF, and the servo makes up for it until it is at its limit.
    """
    spec = scene.spec.copy()
    integrator = spec.option.integrator
    limits = [drive.limits for drive in driven.plan(spec, None, names).drives]
    for part in (*spec.keys, *spec.sensors):
        spec.delete(part)
    spec.nkey = -1  # A run's copy of the file states how many keyframes there were.
    specs.add_servos(spec, 1, 0, joints=names).option.integrator = integrator
    for number, servo in enumerate(list(spec.actuators)):
        slope = max(map(abs, limits[number])) / speeds[number] if speeds else 0
        servo.gainprm[0], servo.biasprm[1:3] = stiffness[number], (-stiffness[number], slope - damping[number])
        servo.inheritrange, servo.ctrllimited = 0, mujoco.mjtLimited.mjLIMITED_FALSE
        if slope:
            servo.gainprm[0] *= 1 + 1e-6  # With equal gains, MuJoCo would take a positive term for a damping ratio.
            drag = spec.add_actuator(name=f"{servo.name} drag", target=servo.target, trntype=servo.trntype)
            drag.gaintype, drag.dyntype, drag.biastype = servo.gaintype, servo.dyntype, servo.biastype
            drag.gear[0], drag.gainprm[:3], drag.biasprm[:3], drag.inheritrange = 1, 0, (0, 0, -slope), 0
            drag.ctrllimited = drag.forcelimited = mujoco.mjtLimited.mjLIMITED_FALSE
            joint = spec.joint(servo.target)
            joint.actfrcrange, joint.actfrclimited = limits[number], mujoco.mjtLimited.mjLIMITED_TRUE
    return spec


def failure_to_stand(scene: Scene, model: mujoco.MjModel, qpos: np.ndarray, sag: float, is_steadied: bool) -> str:
    """Lets the robot stand in this pose, and returns what went wrong, or nothing. `model` is from `fitted`.

    A biped `is_steadied`, since it takes a policy to keep its balance. The base may sink by `sag`.
    """
    data, first, dof = mujoco.MjData(model), model.jnt_qposadr[scene.free_joint], model.jnt_dofadr[scene.free_joint]
    data.qpos, data.ctrl = qpos, qpos[model.jnt_qposadr[model.actuator_trnid[:, 0]]]
    upright = qpos[first + 3 : first + 7]
    with models.quietly():
        for _ in range(round(_TRIAL_SECONDS / model.opt.timestep)):
            mujoco.mj_step(model, data)
            if is_steadied:
                data.qpos[first : first + 7] = [*qpos[first : first + 2], data.qpos[first + 2], *upright]
                data.qvel[[dof, dof + 1, dof + 3, dof + 4, dof + 5]] = 0
    if data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number or abs(data.actuator_velocity).max() > 3:
        return "it shakes: lower env.stiffness and env.damping, or give its joints an armature"
    if tilt(data.qpos[first + 3 : first + 7], upright) > 0.4:
        return "it tips over: give an env.pose with its weight over its feet"
    if data.qpos[first + 2] < qpos[first + 2] - sag:
        is_at_limit = model.actuator_forcelimited & (abs(data.actuator_force) >= 0.99 * model.actuator_forcerange[:, 1])
        if is_at_limit.any():
            name = model.joint(model.actuator_trnid[is_at_limit.argmax(), 0]).name
            return f"{name!r} is at its torque limit: give an env.pose with straighter legs, or raise that limit"
        return "it sinks down: raise env.stiffness, give another env.pose, or name every motor in env.joints"
    return ""
