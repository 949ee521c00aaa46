"""Vectors, rotations and spatial vectors, on arrays of the kernel's scalars.

A quaternion is (w, x, y, z). A spatial vector is its angular part and then its linear part, along the world's axes and
about a stated point: a motion is (spin, velocity of that point), and a wrench is (torque about that point, force).
"""

import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, cos, is_known, maximum, sin, sqrt, where
from jaxrl.physics.simd.parameters import tidied

TINY = 1e-15
"""MuJoCo's least length or divisor."""

IDENTITY = array(np.eye(3))
NO_ROTATION = array([1.0, 0.0, 0.0, 0.0])


def cross(a: Array, b: Array) -> Array:
    return array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def norm(vector: Array) -> Scalar:
    return sqrt(vector @ vector)


def unit(vector: Array) -> Array:
    """Returns a vector or a quaternion with length one. One that is nearly zero becomes (1, 0, ...), as in MuJoCo."""
    length = norm(vector)
    return where(length < TINY, np.eye(len(vector))[0], vector / maximum(length, TINY))


def quat_product(a: Array, b: Array) -> Array:
    return array([a[0] * b[0] - a[1:] @ b[1:], *(b[1:] * a[0] + a[1:] * b[0] + cross(a[1:], b[1:]))])


def quat_inverse(quat: Array) -> Array:
    return array([quat[0], *-quat[1:]])


def quat_about(axis: Array, angle: Scalar) -> Array:
    return array([cos(angle * 0.5), *(axis * sin(angle * 0.5))])


def matrix_of(quat: Array) -> Array:
    """Returns the rotation matrix of a unit quaternion."""
    w, x, y, z = quat
    xx, yy, zz, x2, y2, z2 = x * (x + x), y * (y + y), z * (z + z), x + x, y + y, z + z
    matrix = array(
        [
            [1 - yy - zz, x2 * y - z2 * w, x2 * z + y2 * w],
            [x2 * y + z2 * w, 1 - xx - zz, y2 * z - x2 * w],
            [x2 * z - y2 * w, y2 * z + x2 * w, 1 - xx - yy],
        ]
    )
    return array(tidied(matrix.astype(float))) if is_known(matrix) else matrix


def matrix_about(axis: Array, angle: Scalar) -> Array:
    """Returns the rotation by an angle about a unit axis. If that is x, y or z, most of it is known when compiling."""
    along = np.outer(axis, axis)
    return along + (IDENTITY - along) * cos(angle) + skew(axis) * sin(angle)


def skew(vector: Array) -> Array:
    """Returns the matrix that takes the cross product of `vector` with another."""
    x, y, z = vector
    return array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def symmetric(matrix: Array) -> Array:
    """Copies the upper triangle onto the lower, whose own arithmetic then becomes dead code."""
    return np.where(np.tri(len(matrix), k=-1, dtype=bool), matrix.T, matrix)


def spatial(angular: Array, linear: Array) -> Array:
    return array([*angular, *linear])


def motion_at(motion: Array, offset: Array) -> Array:
    """Returns a motion about a point that is `offset` from the one that it is about."""
    return spatial(motion[:3], plus_cross(motion[3:], motion[:3], offset))


def wrench_from(wrench: Array, offset: Array) -> Array:
    """Returns a wrench that is about a point `offset` from the origin, as one about the origin."""
    return spatial(plus_cross(wrench[:3], offset, wrench[3:]), wrench[3:])


def plus_cross(start: Array, a: Array, b: Array) -> Array:
    """Returns start + a × b, summed in the order in which each product fuses with its addition."""
    return array([start[i] + a[j] * b[k] - a[k] * b[j] for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1))])


def plus_product(start: Array, matrix: Array, vector: Array) -> Array:
    """Returns start + matrix @ vector, summed in the order in which each product fuses with its addition."""
    for column, factor in zip(np.moveaxis(matrix, -1, 0), vector, strict=True):
        start = start + column * factor
    return start
