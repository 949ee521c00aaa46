"""Makes the MuJoCo model to train on: the file's robot, friction and torque limits, and little else."""

import functools
from pathlib import PureWindowsPath
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.config.errors import counted
from jaxrl.envs.mujoco import specs
from jaxrl.envs.tasks.legged import contacts
from jaxrl.envs.tasks.legged.anatomy import Anatomy
from jaxrl.envs.tasks.legged.contacts import Touching
from jaxrl.physics import models

_LONGEST_STEP, STEP_SECONDS = 0.005, 0.02
_LIGHT = 0.2
"""A held joint is fixed for training if it carries less than this share of the robot's mass."""


class Simplified(NamedTuple):
    spec: mujoco.MjSpec
    changes: list[str]
    """What differs from the file, in words."""


def period(model: mujoco.MjModel) -> float:
    """Returns the seconds between two actions: a whole number of the file's time steps."""
    return float(max(round(STEP_SECONDS / model.opt.timestep), 1) * model.opt.timestep)


def same_joints(model: mujoco.MjModel, file: mujoco.MjModel, base: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the places of the robot's joints in a model's `qpos`, and of the same joints in that of its file."""
    places = []
    for body in np.flatnonzero((model.body_rootid == base) & (model.body_jntnum > 0)):
        own, theirs = model.body(body), file.body(model.body(body).name)
        size = sum({0: 7, 1: 4}.get(kind, 1) for kind in model.jnt_type[own.jntadr[0] :][: own.jntnum[0]])
        firsts = model.jnt_qposadr[own.jntadr[0]], file.jnt_qposadr[theirs.jntadr[0]]
        places.append(np.add.outer(firsts, np.arange(size)))
    own, theirs = np.concatenate(places, axis=1)
    return own, theirs


@functools.lru_cache(maxsize=16)
def simplified(anatomy: Anatomy, motion: Touching | None = None) -> Simplified:
    """Its floor is a plane named "floor" at a height of 0. Copy the spec before a change.

    For a `motion`, it has the contacts of that, and no joint is fixed.
    """
    model, spec = anatomy.scene.model, anatomy.spec.copy()
    touching, data = motion or contacts.of_feet(anatomy), mujoco.MjData(model)
    changes = [f"only the {'parts that reach the floor' if motion else 'feet'} collide, and only with a level floor"]
    if touching.each_other:
        changes[0] += f", but for {counted(len(touching.each_other), 'pair')} of parts, which meet as capsules"
    data.qpos = anatomy.qpos
    with models.quietly():
        mujoco.mj_fwdPosition(model, data)
    _keep_inertias(spec, model)
    if not motion and (fixed := _fix_light_joints(spec, anatomy, model, data)):
        changes.append(f"{counted(fixed, 'held joint')} cannot move")
    _strip(spec, model.body(anatomy.scene.base).name, {model.geom(geom).name for geom in touching.floor})
    floor = specs.add_floor(spec).geom("floor")
    floor.contype, floor.conaffinity = 0, 0
    for geom, surface in touching.floor.items():
        spec.add_pair(geomname1="floor", geomname2=model.geom(geom).name, **surface)
    for geom in sorted({geom for pair in touching.each_other for geom in pair}):
        body = spec.body(model.body(model.geom_bodyid[geom]).name)
        body.add_geom(name=f"capsule {geom}", contype=0, conaffinity=0, **contacts.capsule_for(model, geom))
    for (first, second), surface in touching.each_other.items():
        spec.add_pair(geomname1=f"capsule {first}", geomname2=f"capsule {second}", **surface)
    return Simplified(spec, changes + _quicken(spec, anatomy, model, data))


def _strip(spec: mujoco.MjSpec, base: str, geoms: set[str]) -> None:
    """Leaves only the robot, with these geoms and those that its tendons wrap. None of them collides."""
    others = [body for body in spec.worldbody.bodies if body.name != base]
    kept = geoms | {wrap.target.name for tendon in spec.tendons for wrap in tendon.path if wrap.target}
    for part in (*spec.pairs, *spec.cameras, *spec.lights, *others):
        spec.delete(part)
    for geom in spec.geoms:
        if geom.name in kept:
            geom.contype, geom.conaffinity, geom.material = 0, 0, ""
        else:
            spec.delete(geom)
    used = {geom.meshname for geom in spec.geoms}
    for mesh in [mesh for mesh in spec.meshes if (mesh.name or PureWindowsPath(mesh.file).stem) not in used]:
        spec.delete(mesh)


def _keep_inertias(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """States each body's mass and inertia, which may have come from geoms that are about to go."""
    compiler = spec.compiler
    compiler.inertiafromgeom, compiler.settotalmass = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE, -1
    for body in spec.bodies[1:]:
        known = model.body(body.name)
        body.explicitinertial, body.fullinertia, body.mass = True, np.full(6, np.nan), known.mass[0]
        body.ipos, body.iquat, body.inertia = known.ipos, known.iquat, known.inertia
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT


def _fix_light_joints(spec: mujoco.MjSpec, anatomy: Anatomy, model: mujoco.MjModel, data: mujoco.MjData) -> int:
    """Takes out the held joints of arms and heads, with each body where the pose has it. Returns how many."""
    if spec.equalities or spec.tendons:
        return 0
    count, most = 0, _LIGHT * model.body_subtreemass[anatomy.scene.base]
    for body in spec.bodies[1:]:
        own, joints = model.body(body.name).id, body.joints
        if joints and all(one.name in anatomy.settings.held for one in joints) and model.body_subtreemass[own] < most:
            parent, inverse, quat = model.body_parentid[own], np.zeros(4), np.zeros(4)
            if body.frame:  # Its place is given in that frame.
                continue
            mujoco.mju_negQuat(inverse, data.xquat[parent])
            mujoco.mju_mulQuat(quat, inverse, data.xquat[own])
            body.pos = (data.xpos[own] - data.xpos[parent]) @ data.xmat[parent].reshape(3, 3)
            body.quat, body.alt.type = quat, mujoco.mjtOrientation.mjORIENTATION_QUAT
            for joint in joints:
                for actuator in [one for one in spec.actuators if one.target == joint.name]:
                    spec.delete(actuator)
                spec.delete(joint)
            count += len(joints)
    return count


def _quicken(spec: mujoco.MjSpec, anatomy: Anatomy, model: mujoco.MjModel, data: mujoco.MjData) -> list[str]:
    """Lengthens the time step as far as the servos allow, and lets the solver converge. Returns what has changed."""
    option, changes, settings = spec.option, [], anatomy.settings
    seconds, dofs = period(model), [model.joint(name).dofadr[0] for name in settings.joints]
    inverse = np.zeros((len(dofs), model.nv))
    mujoco.mj_solveM(model, data, inverse, np.eye(model.nv)[dofs])
    inertia, damping = 1 / inverse[range(len(dofs)), dofs], settings.damping + model.dof_damping[dofs]
    for count in range(round(seconds / _LONGEST_STEP) or 1, round(seconds / option.timestep)):
        step = seconds / count
        if (np.array(settings.stiffness) * step**2 < inertia + step * damping).all() and not model.neq:
            changes.append(f"a time step of {1000 * step:.3g} ms, not {1000 * option.timestep:.3g}")
            option.timestep = step
            break
    if option.integrator != mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        changes.append("the integrator implicitfast")
    if option.iterations < 50 or option.noslip_iterations:
        changes.append("a solver that converges, with no further pass")
    option.integrator, option.solver = mujoco.mjtIntegrator.mjINT_IMPLICITFAST, mujoco.mjtSolver.mjSOL_NEWTON
    option.iterations, option.ls_iterations, option.noslip_iterations, option.enableflags = 100, 50, 0, 0
    option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP)
    return changes
