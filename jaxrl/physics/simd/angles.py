"""Angles from vectors and quaternions, in vector code."""

import math

from jaxrl.compiler.lanes import Array, Scalar, array, floor, maximum, minimum, where
from jaxrl.physics.simd.algebra import TINY, norm, quat_inverse, quat_product

_TERMS = 10
"""The series of the arctangent is then good to 1e-9, up to an eighth of a half turn."""


def angle_of(x: Scalar, y: Scalar) -> Scalar:
    """Returns the angle of a point, from −π to π. The language's own `atan2` takes one lane at a time."""
    small, large = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    diagonal = small > large * math.tan(math.pi / 8)
    slope = where(diagonal, small - large, small) / maximum(where(diagonal, small + large, large), TINY**2)
    series: Scalar = 0.0
    for term in reversed(range(_TERMS)):
        series = series * (slope * slope) + (-1) ** term / (2 * term + 1)
    angle = slope * series + where(diagonal, math.pi / 4, 0.0)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(x < 0, math.pi - angle, angle)
    return where(y < 0, -angle, angle)


def area(a: Array, b: Array) -> Scalar:
    """Returns the cross product in the plane, which is positive if `b` is to the left of `a`."""
    return a[0] * b[1] - a[1] * b[0]


def angle_between(a: Array, b: Array) -> Scalar:
    return angle_of(a @ b, area(a, b))


def left_of(vector: Array) -> Array:
    return array([-vector[1], vector[0]])


def nearest_to(reference: Scalar, value: Scalar, period: Scalar) -> Scalar:
    """Moves a value by whole periods to where it is nearest to the reference. A period of zero leaves it."""
    return value - period * floor((value - reference) / maximum(period, TINY) + 0.5)


def rotation_vector(quat: Array) -> Array:
    """Returns a rotation's axis times its angle, which is at most π."""
    sine = norm(quat[1:])
    return quat[1:] * (where(quat[0] < 0, -2.0, 2.0) * angle_of(abs(quat[0]), sine) / maximum(sine, TINY))


def rotation_between(start: Array, end: Array) -> Array:
    """Returns the rotation vector that takes one quaternion to another, in the frame of either."""
    return rotation_vector(quat_product(quat_inverse(start), end))
