"""Makes the MuJoCo model to train on: the file's robot, friction and torque limits, and little else."""

import functools
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError, counted
from jaxrl.envs.mujoco import specs
from jaxrl.envs.tasks.legged.anatomy import Anatomy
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
def simplified(anatomy: Anatomy, touching: tuple[int, ...] | None = None) -> Simplified:
    """Its floor is a plane named "floor" at a height of 0. Copy the spec before a change.

    The floor meets the soles, and the scene's geoms that are `touching`. With those given, no joint is fixed.
    """
    scene, spec = anatomy.scene, anatomy.spec.copy()
    model, parts = models.compiled(spec), "the parts that reach the floor" if touching else "the feet"
    changes = [f"only {parts} collide, and only with a level floor"]
    data = mujoco.MjData(model)
    data.qpos = anatomy.qpos
    contacts = _foot_contacts(anatomy, model, data)
    for geom in touching or ():
        mujoco.mj_kinematics(model, data)
        pressed = _pressed(anatomy, model, data, data.geom_xpos[geom, 2] - scene.ground_height)
        contacts |= {model.geom(geom).name: pressed[geom]} if geom in pressed else {}
    _keep_inertias(spec, model)
    if touching is None and (fixed := _fix_light_joints(spec, anatomy, model, data)):
        changes.append(f"{counted(fixed, 'held joint')} cannot move")
    others = [body for body in spec.worldbody.bodies if body.name != model.body(scene.base).name]
    wrapped = {wrap.target.name for tendon in spec.tendons for wrap in tendon.path if wrap.target}
    for part in (*spec.pairs, *spec.cameras, *spec.lights, *others):
        spec.delete(part)
    for geom in spec.geoms:
        if geom.name in contacts or geom.name in wrapped:
            geom.contype, geom.conaffinity, geom.material = 0, 0, ""
        else:
            spec.delete(geom)
    for mesh in [
        mesh for mesh in spec.meshes if (mesh.name or _stem(mesh)) not in {geom.meshname for geom in spec.geoms}
    ]:
        spec.delete(mesh)
    floor = specs.add_floor(spec).geom("floor")
    floor.contype, floor.conaffinity = 0, 0
    for name, values in contacts.items():
        spec.add_pair(geomname1="floor", geomname2=name, gap=0, **values)
    return Simplified(spec, changes + _quicken(spec, anatomy, model, data))


def _stem(mesh: Any) -> str:
    return str(mesh.file.replace("\\", "/").rpartition("/")[2].rpartition(".")[0])


def _foot_contacts(anatomy: Anatomy, model: mujoco.MjModel, data: mujoco.MjData) -> dict[str, dict[str, Any]]:
    """Presses the feet into the ground, and returns the contact's values for each geom that touches."""
    waiting, found = {model.body(name).id for name in anatomy.settings.feet}, dict[str, dict[str, Any]]()
    for depth in (0.015, 0.05, 0.15):  # The later ones are for feet that the pose leaves a little higher.
        pressed = _pressed(anatomy, model, data, depth * anatomy.leg_length)
        bodies = {geom: model.body_weldid[model.geom_bodyid[geom]] for geom in pressed}
        found |= {model.geom(geom).name: pressed[geom] for geom, body in bodies.items() if body in waiting}
        waiting -= set(bodies.values())
    if waiting:
        name = model.body(min(waiting)).name
        raise ConfigError(f"{name!r} is off the ground as the robot stands: change env.pose or env.feet")
    return found


def _pressed(anatomy: Anatomy, model: mujoco.MjModel, data: mujoco.MjData, depth: float) -> dict[int, dict[str, Any]]:
    """Lowers the robot for a moment, and returns for each geom that meets the ground what MuJoCo gave its contact."""
    ground, found = anatomy.scene.ground, {}
    data.qpos[model.jnt_qposadr[anatomy.scene.free_joint] + 2] -= depth
    with models.quietly():
        mujoco.mj_fwdPosition(model, data)
    data.qpos = anatomy.qpos
    for contact in data.contact:
        if ground in contact.geom:
            values = {
                one: np.array(getattr(contact, one)) for one in ("friction", "solref", "solreffriction", "solimp")
            }
            found[int(contact.geom.sum()) - ground] = values | {"condim": contact.dim, "margin": contact.includemargin}
    return found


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
