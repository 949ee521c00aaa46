"""What each actuator pulls on: a joint, a tendon, a site or a slider-crank."""

import math

import mujoco
import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, maximum, sqrt, where, zeros
from jaxrl.physics.simd.algebra import TINY, cross, matrix_of, norm, spatial, unit
from jaxrl.physics.simd.angles import rotation_between, rotation_vector
from jaxrl.physics.simd.forces.coordinates import Coordinate, Load, combined, projected
from jaxrl.physics.simd.forces.tendons import Tendon
from jaxrl.physics.simd.frames import SITE, Frame, frame
from jaxrl.physics.simd.kinematics import BALL, FREE, Pose
from jaxrl.physics.simd.parameters import Data, Parameters


def kind_of(m: Parameters, actuator: int) -> str:
    return str(mujoco.mjtTrn(m.actuator_trntype[actuator]).name.removeprefix("mjTRN_"))


def on_joint(m: Parameters, joint: int) -> list[int]:
    """Lists the actuators that drive a joint directly."""
    return _driving(m, joint, ("JOINT", "JOINTINPARENT"))


def on_tendon(m: Parameters, tendon: int) -> list[int]:
    return _driving(m, tendon, ("TENDON",))


def _driving(m: Parameters, target: int, kinds: tuple[str, ...]) -> list[int]:
    return [index for index in np.flatnonzero(m.actuator_trnid[:, 0] == target).tolist() if kind_of(m, index) in kinds]


def reflected(m: Parameters, field: str, actuators: list[int]) -> Scalar | Array:
    """Returns the sum of some actuators' armature or damping, as their joint or tendon feels it through the gears."""
    return sum((getattr(m, field)[index] * m.actuator_gear[index, 0] ** 2 for index in actuators), 0.0)


def transmission(pose: Pose, data: Data, tendons: list[Tendon], actuator: int) -> Coordinate:
    """Returns an actuator's length and moments."""
    m, kind = pose.m, kind_of(pose.m, actuator)
    (target, other), gear = m.actuator_trnid[actuator], m.actuator_gear[actuator]
    if kind in ("JOINT", "JOINTINPARENT"):
        return _joint(m, data, target, gear, in_parent=kind == "JOINTINPARENT")
    if kind == "TENDON":
        return tendons[target].coordinate.scaled(gear[0])
    if kind == "SITE":
        return _site(pose, frame(pose, SITE, target), frame(pose, SITE, other) if other >= 0 else None, gear)
    crank, slider = frame(pose, SITE, target), frame(pose, SITE, other)
    return _slider_crank(pose, crank, slider, m.actuator_cranklength[actuator]).scaled(gear[0])


def period(m: Parameters, actuator: int) -> Scalar:
    """Returns what a full turn adds to an actuator's length if that is a rotation in space, and otherwise zero."""
    kind, (target, other), gear = kind_of(m, actuator), m.actuator_trnid[actuator], m.actuator_gear[actuator]
    if kind == "SITE" and other >= 0:
        return where(gear[:3] @ gear[:3] == 0, 2 * math.pi * norm(gear[3:]), 0.0)
    if kind in ("JOINT", "JOINTINPARENT") and m.jnt_type[target] == BALL:
        return 2 * math.pi * norm(gear[:3])
    return 0.0


def _joint(m: Parameters, data: Data, joint: int, gear: Array, in_parent: bool) -> Coordinate:
    qpos, dof = data.qpos[m.jnt_qposadr[joint] :], int(m.jnt_dofadr[joint])
    if m.jnt_type[joint] == FREE:
        axis = gear[3:] @ matrix_of(unit(qpos[3:7])) if in_parent else gear[3:]
        return Coordinate(0.0, dict(enumerate([*gear[:3], *axis], dof)))
    if m.jnt_type[joint] == BALL:
        axis = gear[:3] @ matrix_of(unit(qpos[:4])) if in_parent else gear[:3]
        return Coordinate(rotation_vector(unit(qpos[:4])) @ axis, dict(enumerate(axis, dof)))
    return Coordinate(qpos[0] * gear[0], {dof: gear[0]})


def _site(pose: Pose, site: Frame, reference: Frame | None, gear: Array) -> Coordinate:
    axes = (reference or site).mat
    wrench = spatial(axes @ gear[3:], axes @ gear[:3])
    if reference is None:
        return Coordinate(0.0, projected(pose, Load(site.body, site.pos, wrench)))
    length = reference.local(site.pos) @ gear[:3] + rotation_between(reference.quat, site.quat) @ gear[3:]
    action = projected(pose, Load(site.body, site.pos, wrench), apart_from=reference.body)
    reaction = projected(pose, Load(reference.body, reference.pos, -wrench), apart_from=site.body)
    return Coordinate(length, action | reaction)


def _slider_crank(pose: Pose, crank: Frame, slider: Frame, rod: Scalar) -> Coordinate:
    """The length is how far along the slider's z-axis the rod ends. If it cannot reach, it is the nearest place."""
    axis, apart = slider.mat[:, 2], crank.pos - slider.pos
    along = apart @ axis
    across = apart - axis * along
    square = rod * rod - across @ across
    reach = sqrt(maximum(square, 0.0))
    force = axis + across * where(square > 0, 1 / maximum(reach, TINY), 0.0)
    action = projected(pose, Load(crank.body, crank.pos, spatial(zeros(3), force)))
    reaction = projected(pose, Load(slider.body, slider.pos, spatial(cross(apart, force), force)))
    return Coordinate(along - reach, combined([(1.0, action), (-1.0, reaction)]))
