"""The shortest way for a tendon between two points, past a sphere or a cylinder. All is in the frame of that geom.

Each case comes down to a circle about the origin of a plane: for a cylinder its cross-section, and for a sphere the
plane through both points.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from jaxrl.compiler.control import count, leave_unless
from jaxrl.compiler.lanes import Array, Scalar, array, cos, is_known, maximum, negate, sin, sqrt, where
from jaxrl.compiler.memory import Variable
from jaxrl.physics.simd.algebra import TINY, cross, norm, unit
from jaxrl.physics.simd.angles import angle_between, angle_of, area, left_of, nearest_to

_MOST_ROUNDS, _TOLERANCE = 20, 1e-6


class Way(NamedTuple):
    """A tendon's way from one point to another. Where it is not `bent`, it is straight and the rest means nothing."""

    bent: Scalar
    length: Scalar
    leaving: Array
    """Its direction at the first point."""
    arriving: Array
    """Its direction at the second point."""


def past_sphere(start: Array, end: Array, radius: Scalar, side: Array | None) -> Way:
    first, normal = unit(start), cross(start, end)
    x, y, z = abs(first)
    longest = [negate(((y > x) & (y > z)) | ((z > x) & (z > y))), (y > x) & (y > z), (z > x) & (z > y)]
    normal = where(norm(normal) < TINY, cross(first, where(array(longest), 0.0, 1.0)), normal)
    plane = array([first, unit(cross(normal, first))])
    way = _past_circle(array([norm(start), 0.0]), plane @ end, radius, side, lambda point: plane @ point)
    return way._replace(leaving=way.leaving @ plane, arriving=way.arriving @ plane)


def past_cylinder(start: Array, end: Array, radius: Scalar, side: Array | None) -> Way:
    return _rising(_past_circle(start[:2], end[:2], radius, side, lambda point: point[:2]), end[2] - start[2])


def off_spool(start: Array, end: Array, radius: Scalar, winding: Scalar) -> Way:
    """Returns the way from a point on a drum, around which the tendon winds by about the angle `winding`."""
    a, b = start[:2], end[:2]
    way = _around(a, b, radius, nearest_to(winding, angle_between(a, b), 2 * math.pi))
    way = way._replace(bent=way.bent & (a @ a >= TINY), length=way.length + maximum(radius - norm(a), 0.0))
    return _rising(way, end[2] - start[2])


def _rising(way: Way, rise: Scalar) -> Way:
    """Returns a way in the plane as one that also rises evenly."""
    length = sqrt(way.length * way.length + rise * rise)
    level, upward = array([way.length, rise]) / maximum(length, TINY)
    return Way(way.bent, length, array([*(way.leaving * level), upward]), array([*(way.arriving * level), upward]))


def _past_circle(a: Array, b: Array, radius: Scalar, side: Array | None, flattened: Callable[[Array], Array]) -> Way:
    """The tendon passes the circle on the side of `side`. If that point is within the geom, it passes through."""
    winding, outside = angle_between(a, b), a @ a >= radius * radius
    direct = _around(a, b, radius, winding)
    if side is None:
        return direct._replace(bent=direct.bent & outside)
    within, side = side @ side < radius * radius, flattened(side)
    side = where(side @ side < TINY**2, array([1.0, 0.0]), side)
    before, after = area(a, side), area(side, b)
    longer = where((before > 0) & (after > 0) & (winding < 0), 2 * math.pi, 0.0)
    longer = where((before < 0) & (after < 0) & (winding > 0), -2 * math.pi, longer)
    way = _around(a, b, radius, winding + longer)
    if not is_known(within) or within:
        held = _held(a, b, radius, winding, within & outside & (b @ b > radius * radius) & negate(direct.bent))
        way = Way(*(where(within, one, other) for one, other in zip(held, way, strict=True)))
    return way._replace(bent=way.bent & outside)


def _around(a: Array, b: Array, radius: Scalar, winding: Scalar) -> Way:
    """Returns the way along two tangents and an arc, which goes about the centre by the angle `winding`."""
    first, second = (sqrt(maximum(point @ point - radius * radius, 0.0)) for point in (a, b))
    arc = abs(winding) - angle_of(radius * radius - first * second, radius * (first + second))
    turn = where(winding < 0, -radius, radius)
    leaving = (left_of(a) * turn - a * first) / maximum(a @ a, TINY)
    arriving = (left_of(b) * turn + b * second) / maximum(b @ b, TINY)
    bent = (arc > 0) & (b @ b >= radius * radius) & (radius >= TINY)
    return Way(bent, first + second + radius * arc, leaving, arriving)


def _held(a: Array, b: Array, radius: Scalar, winding: Scalar, bent: Scalar) -> Way:
    """Returns the way that a ring holds back at one point, where both of its parts meet the radius at the same angle.

    The two parts then sweep `winding` about the centre. The sweep is convex in that angle, so Newton's method comes
    down from a right angle without overshooting.
    """
    ratios = [radius / maximum(norm(point), TINY) for point in (a, b)]

    def sweep(angle: Scalar, ratio: Scalar) -> tuple[Scalar, Scalar]:
        sine = ratio * sin(angle)
        cosine = sqrt(maximum(1 - sine * sine, TINY))
        return angle - angle_of(cosine, sine), 1 - ratio * cos(angle) / cosine

    incidence = Variable(math.pi / 2)
    for _ in count(_MOST_ROUNDS):
        angle = incidence.value
        (first, first_slope), (second, second_slope) = (sweep(angle, ratio) for ratio in ratios)
        excess = first + second - abs(winding)
        going = bent & (excess > _TOLERANCE)
        leave_unless(going)
        incidence.value = where(going, angle - excess / maximum(first_slope + second_slope, TINY), angle)
    turn = sweep(incidence.value, ratios[0])[0] * where(winding < 0, -1.0, 1.0)
    touch = (a * cos(turn) + left_of(a) * sin(turn)) * ratios[0]
    return Way(bent & (radius >= TINY), norm(touch - a) + norm(b - touch), unit(touch - a), unit(b - touch))
