"""The forces of a fluid on bodies, by MuJoCo's two models: a box with the body's inertia, or an ellipsoid per geom."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, is_zero, largest, maximum, smallest, sqrt, where
from jaxrl.physics.simd.algebra import TINY, cross, norm, spatial
from jaxrl.physics.simd.forces.coordinates import Load
from jaxrl.physics.simd.frames import BODY, GEOM, Frame, frame
from jaxrl.physics.simd.motion import Motions
from jaxrl.physics.simd.parameters import Parameters

_NEXT, _LAST = [1, 2, 0], [2, 0, 1]


class Drag(NamedTuple):
    """What the fluid does to one box or ellipsoid, along the axes of its frame."""

    frame: Frame
    wrench: Array
    damping: Array | None
    """How fast each part [6] of a box's wrench falls as the same part of its motion grows."""

    @property
    def load(self) -> Load:
        mat = self.frame.mat
        return Load(self.frame.body, self.frame.pos, spatial(mat @ self.wrench[:3], mat @ self.wrench[3:]))


def drags(velocities: Motions) -> Iterator[Drag]:
    pose, m = velocities.pose, velocities.pose.m
    if is_zero(m.opt.density) and is_zero(m.opt.viscosity):
        return

    def through_fluid(place: Frame) -> tuple[Array, Array]:
        motion = velocities.at(place.body, place.pos)
        return motion[:3] @ place.mat, (motion[3:] - m.opt.wind) @ place.mat

    for body in np.flatnonzero(m.body_treeid >= 0).tolist():
        has_mass = is_box = m.body_mass[body] >= TINY
        for geom in np.flatnonzero(m.geom_bodyid == body).tolist():
            if not is_zero(m.geom_fluid[geom, 0]):
                place, is_box = frame(pose, GEOM, geom), is_box & (m.geom_fluid[geom, 0] <= 0)
                yield Drag(place, where(has_mass, _ellipsoid(m, geom, *through_fluid(place)), 0.0), None)
        place = frame(pose, BODY, body)
        yield Drag(place, *(where(is_box, part, 0.0) for part in _box(m, body, *through_fluid(place))))


def _box(m: Parameters, body: int, spin: Array, velocity: Array) -> tuple[Array, Array]:
    inertia = m.body_inertia[body]
    sides = sqrt(maximum(inertia[_NEXT] + inertia[_LAST] - inertia, TINY) * (6 / maximum(m.body_mass[body], TINY)))
    diameter, fourths = sides.sum() / 3, (sides * sides) * (sides * sides)
    viscous = array([diameter * diameter] * 3 + [3.0] * 3) * (math.pi * diameter * m.opt.viscosity)
    areas = spatial(sides * (fourths[_NEXT] + fourths[_LAST]) / 64, sides[_NEXT] * sides[_LAST] / 2)
    motion = spatial(spin, velocity)
    inertial = areas * m.opt.density * abs(motion)
    return -motion * (viscous + inertial), viscous + 2 * inertial


def _ellipsoid(m: Parameters, geom: int, spin: Array, velocity: Array) -> Array:
    """Returns the wrench of added mass, Magnus and Kutta lift, and drag. MuJoCo's chapter on fluids derives them."""
    weight, blunt, slender, angular, kutta, magnus = m.geom_fluid[geom, :6]
    axes, density, speed = _semiaxes(m, geom), m.opt.density, norm(velocity)
    longest, shortest, diameter = largest(axes), smallest(axes), axes.sum() * (2 / 3)
    middle = axes.sum() - longest - shortest

    momentum, angular_momentum = velocity * m.geom_fluid[geom, 6:9], spin * m.geom_fluid[geom, 9:12]
    torque = cross(momentum, velocity) + cross(angular_momentum, spin)
    force = cross(momentum, spin) + cross(spin, velocity) * (magnus * (4 / 3 * math.pi) * axes.prod())

    heading, sections = velocity / maximum(speed, TINY), (axes[_NEXT] * axes[_LAST] / (longest * longest)) ** 2
    normal = sections * heading
    facing = normal @ heading
    shadow = math.pi * longest * longest * sqrt(normal @ normal / maximum(facing, TINY))
    circulation = cross(normal, velocity) * (kutta * shadow * facing / maximum(normal @ normal, TINY**2))
    force = force + cross(circulation, velocity)

    moments = axes * (maximum(axes[_NEXT], axes[_LAST]) ** 2) ** 2 * (8 / 15 * math.pi)
    most = middle * (longest**2) ** 2 * (8 / 15 * math.pi)
    turning = norm(spin * (moments * angular + (most - moments) * slender))
    moving = speed * (shadow * blunt + (math.pi * longest * middle - shadow) * slender)
    viscous = math.pi * diameter * m.opt.viscosity
    inertial = spatial(torque - spin * turning, force - velocity * moving) * density
    return (inertial - spatial(spin * (diameter * diameter), velocity * 3) * viscous) * weight


def _semiaxes(m: Parameters, geom: int) -> Array:
    size, shape = m.geom_size[geom], mujoco.mjtGeom(m.geom_type[geom]).name
    heights: dict[str, Scalar] = {
        "mjGEOM_SPHERE": size[0],
        "mjGEOM_CAPSULE": size[0] + size[1],
        "mjGEOM_CYLINDER": size[1],
    }
    return array([size[0], size[0], heights[shape]]) if shape in heights else size
