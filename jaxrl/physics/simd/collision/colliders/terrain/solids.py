"""What the search for contacts with a height field asks of a shape, and the answers of spheres and capsules.

A solid is centred on the origin and rotated to the field's axes.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from jaxrl.compiler.control import count, leave_unless, when
from jaxrl.compiler.lanes import Array, Scalar, array, clip, maximum, negate, where, zeros
from jaxrl.compiler.memory import Variable
from jaxrl.physics.simd.algebra import cross, norm
from jaxrl.physics.simd.collision.colliders import polygons
from jaxrl.physics.simd.collision.colliders.arithmetic import rounding
from jaxrl.physics.simd.collision.colliders.choices import all_of, any_of
from jaxrl.physics.simd.collision.colliders.polygons import Polygon
from jaxrl.physics.simd.collision.colliders.terrain.prisms import UP, Overlap, Prism

FLUSH_FACE, FLUSH_EDGE = 0.996, 0.0888
"""The cosine and the sine of the angle, about 5°, within which C takes a face or an edge to lie against a face."""
_ROUNDS = 12
_PARALLEL = 0.02
"""Below this sine between a capsule and a part of a prism, float32 cannot tell where they are nearest."""

Spread = Callable[[Scalar, Polygon, Array], None]
"""Takes a mask, up to four contacts as (dist, x, y, z), and their normal. Where there are any, they replace the one."""


class Solid(Protocol):
    margin: Scalar
    bound: Scalar
    """The radius of the bounding sphere, without the margin."""
    most_contacts: int
    """For one prism."""

    def reach(self, direction: Array) -> Scalar:
        """Returns the greatest product of a point with `direction`. Here and below, half of the margin is included."""

    def support(self, direction: Array) -> Array:
        """Returns the point that is farthest along a unit direction."""

    def partings(self) -> list[Array]:
        """Returns directions that often part the solid from a prism. None points downward."""

    def overlap(self, prism: Prism, mask: Scalar) -> tuple[Overlap, Scalar]:
        """Also returns the mask of the lanes that are left to C."""

    def spread(self, prism: Prism, overlap: Overlap, mask: Scalar, report: Spread) -> None:
        """Reports the contacts of a part that lies nearly flush against the prism."""


class _Approach(NamedTuple):
    """How a point is apart from a prism."""

    away: Array
    corners: list[Scalar]
    curvature: Scalar
    """The second derivative of half the squared distance, along the solid's axis."""


class Sphere:
    most_contacts = 1

    def __init__(self, axes: Array, size: Array, margin: Scalar) -> None:
        self.margin, self.bound = margin, size[0]
        self.radius, self.axis = size[0], axes[:, 2]

    def reach(self, direction: Array) -> Scalar:
        return norm(direction) * (self.radius + self.margin * 0.5)

    def support(self, direction: Array) -> Array:
        return direction * (self.radius + self.margin * 0.5)

    def partings(self) -> list[Array]:
        return []

    def overlap(self, prism: Prism, mask: Scalar) -> tuple[Overlap, Scalar]:
        return self._overlap_at(zeros(3), self._approach(prism, zeros(3), mask))

    def spread(self, prism: Prism, overlap: Overlap, mask: Scalar, report: Spread) -> None:
        """A sphere has no flat part."""

    def _overlap_at(self, centre: Array, approach: _Approach) -> tuple[Overlap, Scalar]:
        """Leaves a centre that is in the ground to C, whose answer then depends on the course of its search."""
        distance = norm(approach.away)
        normal = approach.away / distance
        point = centre - approach.away + normal * (self.margin * 0.5)
        overlap = Overlap(self.radius + self.margin - distance, normal, point, approach.corners, [True] * 3, False)
        return overlap, distance < 0.01 * self.radius

    def _approach(self, prism: Prism, point: Array, mask: Scalar) -> _Approach:
        def curvature(corners: list[Scalar], edge: Array, normal: Array, axis: Array) -> Scalar:
            off_edge = axis @ axis - (axis @ edge) ** 2 / maximum(edge @ edge, 1e-30)
            return where(all_of(corners), (axis @ normal) ** 2, off_edge)

        top = prism.nearest_on_top(point)
        away = Variable(point - top.point)
        bend, below = Variable(curvature(top.corners, top.edge, prism.normal, self.axis)), point[2] < top.point[2]
        with when(mask & below):
            side = prism.nearest_at_side(point)
            away.value = where(below, point - side.point, away.value)
            bend.value = where(below, curvature(side.corners, side.edge, UP, self.axis * (1 - UP)), bend.value)
        return _Approach(away.value, [corner & negate(below) for corner in top.corners], bend.value)


class Capsule(Sphere):
    most_contacts = 2

    def __init__(self, axes: Array, size: Array, margin: Scalar) -> None:
        super().__init__(axes, size, margin)
        self.half, self.bound = size[1], size[0] + size[1]

    def reach(self, direction: Array) -> Scalar:
        return super().reach(direction) + abs(direction @ self.axis) * self.half

    def support(self, direction: Array) -> Array:
        return super().support(direction) + self.axis * where(direction @ self.axis >= 0, self.half, -self.half)

    def partings(self) -> list[Array]:
        beside = cross(self.axis, UP)
        return [beside, -beside, cross(beside, self.axis)]

    def overlap(self, prism: Prism, mask: Scalar) -> tuple[Overlap, Scalar]:
        """Finds the nearest sphere by Newton's method within a bracket. The squared distance is piecewise quadratic."""
        offset, going = Variable(clip(prism.corners.sum(axis=0) @ self.axis / 3, -self.half, self.half)), Variable(mask)
        low, high = Variable(-2 * self.half), Variable(2 * self.half)
        away, corners, vague = Variable(zeros(3)), Variable([False] * 3), Variable(False)
        for _ in count(_ROUNDS):
            here = offset.value
            approach = self._approach(prism, self.axis * here, going.value)
            away.value = where(going.value, approach.away, away.value)
            corners.value = where(going.value, array(approach.corners), corners.value)
            slope, noise = approach.away @ self.axis, rounding() * (self.bound + norm(prism.edges[0]))
            low.value, high.value = where(slope < 0, here, low.value), where(slope < 0, high.value, here)
            aim = clip(here - slope / maximum(approach.curvature, 1e-12), -self.half, self.half)
            flat = (approach.curvature < _PARALLEL**2) & (abs(slope) <= noise)
            vague.value = where(going.value, flat, vague.value)
            going.value &= negate(flat) & (abs(slope) > rounding() * self.radius) & (abs(aim - here) > noise)
            inside = (aim > low.value) & (aim < high.value)
            halfway = (maximum(low.value, -self.half) + clip(high.value, -self.half, self.half)) * 0.5
            offset.value = where(going.value, where(inside, aim, halfway), here)
            leave_unless(going.value)
        overlap, sunk = self._overlap_at(self.axis * offset.value, _Approach(away.value, list(corners.value), 0.0))
        return overlap._replace(vague=vague.value), sunk | going.value

    def spread(self, prism: Prism, overlap: Overlap, mask: Scalar, report: Spread) -> None:
        flush = mask & any_of(overlap.corners) & (overlap.normal @ prism.normal > FLUSH_FACE)
        flush &= abs(self.axis @ prism.normal) < FLUSH_EDGE
        with when(flush):
            middle, half = -prism.normal * self.radius, self.axis * self.half
            report(flush, on_top(prism, middle - half, middle + half, self.margin), prism.normal)


def on_top(prism: Prism, start: Array, end: Array, margin: Scalar) -> Polygon:
    """Returns the contacts at the ends of that part of a segment which is over a prism's top."""
    exists, *shares = polygons.span([(prism.beyond(edge, start), prism.beyond(edge, end)) for edge in range(3)])
    points = [start + (end - start) * share for share in shares]
    contacts = [array([prism.height(point), *(point - prism.normal * (prism.height(point) * 0.5))]) for point in points]
    return polygons.gathered([(exists & (contact[0] <= margin), contact) for contact in contacts], 2)
