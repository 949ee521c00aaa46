"""Springs and dampers on joints and tendons, and the compensation of gravity."""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco

from jaxrl.compiler.lanes import Array, Scalar, array, clip, is_zero, maximum, sqrt, where, zeros
from jaxrl.physics.simd.algebra import TINY, norm, spatial, unit
from jaxrl.physics.simd.angles import rotation_between
from jaxrl.physics.simd.forces import transmission
from jaxrl.physics.simd.forces.coordinates import Load, joint_forces
from jaxrl.physics.simd.kinematics import BALL, FREE, Pose
from jaxrl.physics.simd.parameters import Data, Parameters


class Law(NamedTuple):
    """How a spring resists a stretch x, or a damper a speed x: with `x × secant(x)`."""

    linear: Scalar = 0.0
    quadratic: Scalar = 0.0
    cubic: Scalar = 0.0

    def secant(self, x: Scalar) -> Scalar:
        return self.linear + x * (self.quadratic + x * self.cubic)

    def slope(self, x: Scalar) -> Scalar:
        return self.linear + x * (2 * self.quadratic + x * (3 * self.cubic))

    def energy(self, x: Scalar) -> Scalar:
        return x * x * (self.linear / 2 + x * (self.quadratic / 3 + x * (self.cubic / 4)))


class Spring(NamedTuple):
    """A joint's spring. One on a ball, or on either half of a free joint, is stretched along three axes."""

    law: Law
    dof: int
    stretch: Array

    @property
    def size(self) -> Scalar:
        return self.stretch[0] if len(self.stretch) == 1 else norm(self.stretch)


def is_off(m: Parameters) -> bool:
    """MuJoCo drops all passive forces, those of fluids and `gravcomp` too, if springs and dampers are disabled."""
    return m.disabled("SPRING") and m.disabled("DAMPER")


def joint_springs(m: Parameters, data: Data) -> Iterator[Spring]:
    for joint in range(m.njnt):
        law, kind = _spring(m, "jnt", joint), m.jnt_type[joint]
        if is_zero(array(law)):
            continue
        dof, qpos, rest = m.jnt_dofadr[joint], data.qpos[m.jnt_qposadr[joint] :], m.qpos_spring[m.jnt_qposadr[joint] :]
        if kind == FREE:
            yield Spring(law, dof, qpos[:3] - rest[:3])
            yield Spring(law, dof + 3, rotation_between(rest[3:7], unit(qpos[3:7])))
        elif kind == BALL:
            yield Spring(law, dof, rotation_between(rest[:4], unit(qpos[:4])))
        else:
            yield Spring(law, dof, qpos[:1] - rest[:1])


def on_joints(m: Parameters, data: Data) -> tuple[Array, Array]:
    """Returns the forces [nv] of the joints' springs and dampers, and how fast each falls as its velocity grows."""
    qfrc, damping = zeros(2, m.nv)
    for spring in joint_springs(m, data):
        qfrc[spring.dof : spring.dof + len(spring.stretch)] = -spring.stretch * spring.law.secant(spring.size)
    for dof, velocity in enumerate(data.qvel):
        damper = _damper(m, "dof", dof, transmission.on_joint(m, m.dof_jntid[dof]))
        qfrc[dof] -= velocity * damper.secant(abs(velocity))
        damping[dof] = damper.slope(abs(velocity))
    return qfrc, damping


def on_tendon(m: Parameters, tendon: int, length: Scalar, velocity: Scalar) -> tuple[Scalar, Scalar]:
    """Returns the force of a tendon's spring and damper, and how fast it falls as the velocity grows."""
    damper = _damper(m, "tendon", tendon, transmission.on_tendon(m, tendon))
    (low, high), stretch = m.tendon_lengthspring[tendon], _stretch(m, tendon, length)
    elastic, viscous = stretch * _spring(m, "tendon", tendon).secant(stretch), velocity * damper.secant(abs(velocity))
    force, damping = -(elastic + viscous), damper.slope(abs(velocity))
    if m.tendon_type[tendon] == mujoco.mjtTendon.mjTENDON_SPATIAL:
        is_cable, (tension, share) = (low == 0) & (high > 0), _cable(elastic, viscous)
        return where(is_cable, -tension, force), where(is_cable, share * damping, damping)
    return force, damping


def spring_energy(m: Parameters, data: Data, ten_length: Array) -> Scalar:
    joints = sum((spring.law.energy(spring.size) for spring in joint_springs(m, data)), 0.0)
    return joints + sum(_spring(m, "tendon", i).energy(_stretch(m, i, length)) for i, length in enumerate(ten_length))


def gravity_compensation(pose: Pose) -> Array:
    """Returns the forces [nv] that hold up the share `gravcomp` of each body's weight."""
    m = pose.m
    if m.disabled("GRAVITY") or is_off(m):
        return zeros(m.nv)
    loads = [
        Load(body, pose.xipos[body], spatial(zeros(3), m.opt.gravity * (-share * m.body_mass[body])))
        for body, share in enumerate(m.body_gravcomp)
        if not is_zero(share)
    ]
    return joint_forces(pose, loads)


def _spring(m: Parameters, part: str, index: int) -> Law:
    if m.disabled("SPRING"):
        return Law()
    return Law(getattr(m, f"{part}_stiffness")[index], *getattr(m, f"{part}_stiffnesspoly")[index])


def _damper(m: Parameters, part: str, index: int, actuators: list[int]) -> Law:
    if m.disabled("DAMPER"):
        return Law()
    linear, higher = (
        getattr(m, f"{part}_{name}")[index] + transmission.reflected(m, f"actuator_{name}", actuators)
        for name in ("damping", "dampingpoly")
    )
    return Law(linear, *higher)


def _stretch(m: Parameters, tendon: int, length: Scalar) -> Scalar:
    return length - clip(length, *m.tendon_lengthspring[tendon])


def _cable(elastic: Scalar, viscous: Scalar) -> tuple[Scalar, Scalar]:
    """Returns a cable's tension, and its derivative by the damper's force.

    A cable only pulls. Its damper's force levels off smoothly, so that the tension is between none and three times the
    spring's.
    """
    bound = maximum(elastic, 0.0) * where(viscous > 0, 2.0, 1.0)
    share = bound / maximum(sqrt(bound * bound + viscous * viscous), TINY)
    return maximum(elastic, 0.0) + viscous * share, share * share * share
