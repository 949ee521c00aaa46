"""Reads a robot's model file as an MjSpec, and gives it what such files often lack."""

import importlib.util
import math
import numbers
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.envs.mujoco import driven
from jaxrl.physics import models
from jaxrl.physics.models import model_text
from jaxrl.upgrades import actuators as upgrades


def package_file(package: str, path: str) -> Path:
    """Returns the path of a file in an installed package. It does not import that, which could start a download."""
    if package in ("mujoco_playground", "gymnasium_robotics"):
        return models.robot_model(package, path)
    found = importlib.util.find_spec(package)
    if not found or not found.submodule_search_locations:
        raise ConfigError(f"the model {path!r} is in the package {package}, which is not installed: install it")
    return Path(next(iter(found.submodule_search_locations))) / path


def read_spec(path: str | os.PathLike[str]) -> mujoco.MjSpec:
    """Reads an MJCF or URDF file, for `make_model` to change.

    It finds meshes that are named as in ROS. One that is missing, or that MuJoCo cannot read, is left out if it is only
    there to be seen, and its body is sketched instead.
    """
    spec = models.spec_of(Path(path))
    if model_text.is_urdf(Path(path)):
        driven.note_transmissions(spec, model_text.of(Path(path)))
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    bare: dict[str, Any] = {}
    lacking = models.lacking_meshes(spec)
    for mesh in [mesh for mesh in spec.meshes if mesh in lacking or Path(mesh.file).is_absolute()]:
        geoms = [geom for geom in spec.geoms if geom.meshname == (mesh.name or Path(mesh.file).stem)]
        if any(geom.contype or geom.conaffinity or geom.name in paired or _has_mass(geom) for geom in geoms):
            continue  # Compiling the spec names the file that it needs.
        if mesh not in lacking and _is_readable(mesh):
            continue
        bare |= {geom.parent.name: geom.parent for geom in geoms}
        for part in (*geoms, mesh):
            spec.delete(part)
    for body in bare.values():
        _sketch(body)
    return spec


def add_floor(spec: mujoco.MjSpec, friction: float = 1.0) -> mujoco.MjSpec:
    """Adds a checkered plane named "floor" at a height of 0, in place of any that has this name. Returns the spec.

    Its contacts have its own friction and softness, whatever the other geom has.
    """
    if not spec.material("jaxrl_floor"):
        look = {"rgb1": [0.5, 0.55, 0.62], "rgb2": [0.33, 0.38, 0.46], "width": 64, "height": 64}
        kinds = {"type": mujoco.mjtTexture.mjTEXTURE_2D, "builtin": mujoco.mjtBuiltin.mjBUILTIN_CHECKER}
        spec.add_texture(name="jaxrl_floor", **kinds, **look)
        material = spec.add_material(name="jaxrl_floor", texuniform=True, texrepeat=[2, 2], specular=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "jaxrl_floor"
    if old := spec.geom("floor"):
        old.name = "replaced floor"  # Deleting it by its own name would take the pairs and sensors that use it along.
        spec.delete(old)
    floor = spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], priority=2)
    floor.contype, floor.conaffinity, floor.condim, floor.friction[0], floor.material = 1, 1, 3, friction, "jaxrl_floor"
    return spec


def add_motors(
    spec: mujoco.MjSpec, max_force: float | None = None, joints: Iterable[str] | None = None
) -> mujoco.MjSpec:
    """Gives each joint that the robot drives a motor, whose control of ±1 is its greatest force. Returns the spec.

    Args:
        spec: The robot. Its actuators on hinges, slides and fixed tendons are replaced. Others, as thrusters, stay.
        max_force: The greatest force or torque of each motor, in place of that of the actuators that it replaces. A
            joint keeps a lower limit of its own, such as a URDF's `effort`.
        joints: The names of the joints or tendons to drive, in the order of the controls. Their motors replace all the
            actuators. By default they are those that have an actuator or a transmission, or in a file with neither,
            all that follow no other joint.

    Raises:
        ConfigError: The file does not tell which joints are passive, as for a closed linkage without actuators.
    """

    def make_motor(motor: Any, drive: driven.Drive) -> None:
        if not 0 < (greatest := max(map(abs, drive.limits))) < math.inf:
            raise ConfigError(f"the model gives the joint {drive.part.name!r} no limit on its force: pass max_force")
        motor.set_to_motor()
        motor.gear[0], motor.ctrlrange = greatest, [limit / greatest for limit in drive.limits]
        motor.ctrllimited = mujoco.mjtLimited.mjLIMITED_TRUE

    return _drive(spec, max_force, joints, make_motor)


def add_servos(
    spec: mujoco.MjSpec,
    stiffness: float,
    damping: float,
    max_force: float | None = None,
    joints: Iterable[str] | None = None,
) -> mujoco.MjSpec:
    """Gives each joint that the robot drives a PD controller, whose control is the position to go to. Returns the spec.

    `max_force` and `joints` are as in `add_motors`. The integrator becomes `implicitfast` if it was `Euler`, under
    which the servos' damping would shake a light link apart.
    """
    for name, gain in (("stiffness", stiffness), ("damping", damping)):
        if not 0 <= gain < math.inf:
            raise ConfigError(f"{name} must be a number from 0, not {gain}")

    def make_servo(servo: Any, drive: driven.Drive) -> None:
        has_range = bool(drive.part.range[0] < drive.part.range[1])
        servo.set_to_position(kp=stiffness, kv=damping, inheritrange=has_range)
        if (
            not has_range
            and isinstance(drive.part, mujoco.MjsTendon)
            and np.isfinite(reach := _reach(drive.part)).all()
        ):
            servo.ctrlrange, servo.ctrllimited = reach, mujoco.mjtLimited.mjLIMITED_TRUE
        if drive.limits != driven.NO_LIMITS:
            servo.forcerange, servo.forcelimited = drive.limits, mujoco.mjtLimited.mjLIMITED_TRUE

    _drive(spec, max_force, joints, make_servo)
    if spec.option.integrator == mujoco.mjtIntegrator.mjINT_EULER:
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    return spec


def _sketch(body: Any) -> None:
    """Shows a body that has lost its mesh by its other geoms, and by a weightless rod to each of its children."""
    for child in body.bodies:
        if (length := np.linalg.norm(child.pos)) > 0.02:
            rod = {"type": mujoco.mjtGeom.mjGEOM_CAPSULE, "size": [0.1 * length, 0, 0], "fromto": [0, 0, 0, *child.pos]}
            body.add_geom(**rod, mass=0, contype=0, conaffinity=0)
    for geom in body.geoms:
        geom.group, geom.rgba = 0, [0.85, 0.42, 0.1, 1]


def _has_mass(geom: Any) -> bool:
    return not geom.parent.explicitinertial and geom.mass != 0 and geom.density != 0


def _is_readable(mesh: Any) -> bool:
    """Returns whether MuJoCo can use a mesh's file. Those of ROS's that are only to be seen are often COLLADA."""
    alone = mujoco.MjSpec()
    alone.add_mesh(name="mesh", file=mesh.file, content_type=mesh.content_type, inertia=mesh.inertia, scale=mesh.scale)
    try:
        models.compiled(alone)
    except ConfigError:
        return False
    return True


def _drive(
    spec: mujoco.MjSpec,
    max_force: float | None,
    joints: Iterable[str] | None,
    configure: Callable[[Any, driven.Drive], None],
) -> mujoco.MjSpec:
    if not isinstance(max_force, numbers.Real | None):
        raise ConfigError(f"max_force takes one number, not {max_force!r}. Give a list of joints as joints=[...]")
    if max_force is not None and not max_force > 0:
        raise ConfigError(f"max_force must be above 0, not {max_force}")

    def install(spec: mujoco.MjSpec, plan: driven.Plan) -> None:
        targets = {old.name: old.target for old in plan.replaced}
        _check_sensors(spec, targets, {drive.part.name for drive in plan.drives})
        for old in plan.replaced:
            spec.delete(old)
        for key in spec.keys:
            key.ctrl, key.act = [], []
        for drive in plan.drives:
            configure(_actuator(spec, drive.part), drive)
        successors = {new.target: new.name for new in spec.actuators}
        for sensor in spec.sensors:
            if sensor.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR and not spec.actuator(sensor.objname):
                sensor.objname = successors.get(targets.get(sensor.objname), sensor.objname)

    if joints is None:
        upgrades.drive(spec, max_force, install)
    else:
        install(spec, driven.plan(spec, max_force, joints))
    return spec


def _check_sensors(spec: mujoco.MjSpec, replaced: dict[str, str], kept: set[str]) -> None:
    """Refuses a sensor on an actuator that has no successor. `replaced` has each one's target, by its name."""
    for sensor in spec.sensors:
        target = replaced.get(sensor.objname) if sensor.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR else None
        if target is not None and target not in kept:
            raise ConfigError(
                f"a sensor reads the actuator {sensor.objname!r}, which would go: add {target!r} to `joints`, or"
                " delete the sensor"
            )


def _actuator(spec: mujoco.MjSpec, part: Any) -> Any:
    """Adds an actuator with the part's name, without the limits and gear that the file's defaults would give it."""
    is_tendon = isinstance(part, mujoco.MjsTendon)
    part.name = part.name or f"joint{driven.hinges_and_slides(spec).index(part)}"
    kind = mujoco.mjtTrn.mjTRN_TENDON if is_tendon else mujoco.mjtTrn.mjTRN_JOINT
    name = f"{part.name} {len(spec.actuators)}" if spec.actuator(part.name) else part.name
    actuator = spec.add_actuator(name=name, target=part.name, trntype=kind)
    actuator.ctrllimited = actuator.forcelimited = mujoco.mjtLimited.mjLIMITED_AUTO
    actuator.gear[0], actuator.ctrlrange, actuator.forcerange, actuator.inheritrange = 1, [0, 0], [0, 0], 0
    return actuator


def _reach(tendon: Any) -> np.ndarray:
    """Returns the least and the greatest length of a tendon that its joints allow. One that is routed has no bounds."""
    reach = np.zeros(2)
    for wrap in tendon.path:
        if not isinstance(joint := wrap.target, mujoco.MjsJoint):
            return np.array(driven.NO_LIMITS)
        in_degrees = joint.type == mujoco.mjtJoint.mjJNT_HINGE and joint.compiler.degree
        reach += driven.scaled(driven.limits_of(joint.range, joint.limited), wrap.coef * (np.pi / 180) ** in_degrees)
    return reach
