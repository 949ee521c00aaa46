"""A box against a prism, without a margin."""

import functools
from typing import NamedTuple

from jaxrl.compiler.control import when
from jaxrl.compiler.lanes import Array, Scalar, array, largest, maximum, minimum, negate, smallest, where
from jaxrl.physics.simd.algebra import IDENTITY, cross, norm
from jaxrl.physics.simd.collision.colliders import polygons
from jaxrl.physics.simd.collision.colliders.arithmetic import ratio, rounding
from jaxrl.physics.simd.collision.colliders.choices import any_of, choose, greatest, pick, rolled, signed
from jaxrl.physics.simd.collision.colliders.polygons import Polygon
from jaxrl.physics.simd.collision.colliders.terrain.prisms import UP, Overlap, Prism
from jaxrl.physics.simd.collision.colliders.terrain.solids import FLUSH_EDGE, FLUSH_FACE, Spread, on_top

_UPRIGHT, _CORNER, _TOP, _WALL = 3.0, 4.0, 5.0, 6.0
"""The parts of a prism, after 0, 1 and 2 for the edges of its top."""


class _Parting(NamedTuple):
    """A direction out of a prism, along the box's axes, and how far the box must move that way to be clear."""

    depth: Scalar
    direction: Array
    part: Scalar
    axis: Scalar
    """The axis of the box's edge or face that it is across."""


class Box:
    most_contacts = 4
    margin = 0.0

    def __init__(self, axes: Array, size: Array) -> None:
        self.axes, self.size, self.bound = axes, size, norm(size)

    def reach(self, direction: Array) -> Scalar:
        return abs(direction @ self.axes) @ self.size

    def support(self, direction: Array) -> Array:
        return self.axes @ signed(self.size, direction @ self.axes)

    def partings(self) -> list[Array]:
        beside = [cross(axis, UP) for axis in self.axes.T]
        return [*(where(axis[2] < 0, -axis, axis) for axis in self.axes.T), *beside, *(-way for way in beside)]

    def overlap(self, prism: Prism, mask: Scalar) -> tuple[Overlap, Scalar]:
        (depth, direction, part, axis), next_depth = self._shortest_way_out(prism)
        normal, own = self.axes @ direction, [axis == index for index in range(3)]
        highest = greatest([corner @ normal for corner in prism.corners])
        edges = [part == index for index in range(3)]
        start = choose(part < _UPRIGHT, pick(edges, prism.corners), pick(highest, prism.corners))
        edge, corner = pick([*edges, True], [*prism.edges, UP]), -self.axes @ signed(self.size, direction)
        across = cross(pick(own, self.axes.T), normal)
        crossing = start + edge * ((corner - start) @ across / (edge @ across))
        point = pick([part <= _UPRIGHT, part == _CORNER, True], [crossing, start, corner + normal * depth])

        held = [(part == _TOP) | edges[k] | edges[k - 1] | ((part == _CORNER) & highest[k]) for k in range(3)]
        faces = [(part >= _TOP) | where(part == _CORNER, along, negate(along)) for along in own]
        tied = next_depth - depth < 2 * rounding() * (self.bound + norm(prism.edges[0]))
        along_wall = (part == _WALL) & (smallest(abs(direction)) < 10 * rounding())
        return Overlap(depth, normal, point, held, faces, tied | along_wall), False

    def _shortest_way_out(self, prism: Prism) -> tuple[_Parting, Scalar]:
        """Returns the shortest way, and the length of the next.

        It tries each face's normal and each direction across two edges. No way out of the ground leads downward.
        """
        corners, edges, up = prism.corners @ self.axes, prism.edges @ self.axes, self.axes[2]

        def tried(direction: Array, touching: Array, part: Scalar, axis: int) -> _Parting:
            depth = largest(touching @ direction) + abs(direction) @ self.size
            return _Parting(depth, direction, part, float(axis))

        ways = [tried(prism.normal @ self.axes, corners[:1], _TOP, 0)]
        ways += [tried(prism.walls[k] @ self.axes, corners[k : k + 1], _WALL, 0) for k in range(3)]
        ways += [tried(IDENTITY[i] * where(up[i] < 0, -1.0, 1.0), corners, _CORNER, i) for i in range(3)]
        for axis in range(3):
            for index, edge in enumerate([*edges, up]):
                direction = cross(edge, IDENTITY[axis])
                parallel = direction @ direction < max(1e-8, 10 * rounding()) ** 2 * (edge @ edge)
                direction = ratio(direction, norm(direction))
                if index < _UPRIGHT:
                    downward, touching = direction @ up < 0, corners[[index, index - 1]]
                else:
                    downward, touching = largest(corners @ direction) + smallest(corners @ direction) > 0, corners
                way = tried(direction * where(downward, -1.0, 1.0), touching, float(index), axis)
                ways.append(way._replace(depth=where(parallel, 1e30, way.depth)))
        best, next_depth = ways[0], 1e30
        for way in ways[1:]:
            next_depth = minimum(next_depth, maximum(way.depth, best.depth))
            best = choose(way.depth < best.depth, way, best)
        return best, next_depth

    def spread(self, prism: Prism, overlap: Overlap, mask: Scalar, report: Spread) -> None:
        """Looks for a face against the top, then for an edge of the top against a face, then for the reverse."""
        mask &= any_of(overlap.corners)
        sides, tilts = signed(array([1.0] * 3), -overlap.normal @ self.axes), prism.normal @ self.axes
        facing = overlap.normal @ self.axes
        flush = [
            face & (side * tilt < -FLUSH_FACE) & (abs(cosine) > FLUSH_EDGE)
            for face, side, tilt, cosine in zip(overlap.faces, sides, tilts, facing, strict=True)
        ]
        by_face = mask & any_of(flush) & (overlap.normal @ prism.normal > FLUSH_EDGE)
        with when(by_face):
            report(by_face, *self._face_on_top(prism, flush, pick(flush, sides)))

        axis = [face & (abs(cosine) > FLUSH_FACE) for face, cosine in zip(overlap.faces, facing, strict=True)]
        outward = pick(axis, (self.axes * sides).T)
        lying = [
            involved & (abs(edge @ outward) < FLUSH_EDGE * norm(edge))
            for involved, edge in zip(overlap.edges, prism.edges, strict=True)
        ]
        by_ridge = mask & negate(by_face) & any_of(axis) & any_of(lying)
        with when(by_ridge):
            ends = [
                choose(overlap.corners[k], *(list(prism.corners[ks]) for ks in ([k, k - 2], [k - 2, k])))
                for k in range(3)
            ]
            start, end = pick([lying[0], lying[2], lying[1]], [ends[0], ends[2], ends[1]])
            report(by_ridge, self._on_face(axis, outward, start, end), -outward)

        # An edge along an axis lies in the faces of the two others.
        level = [overlap.faces[i - 1] & overlap.faces[i - 2] & (abs(tilts[i]) < FLUSH_EDGE) for i in range(3)]
        by_edge = mask & negate(by_face | by_ridge) & any_of(level) & (overlap.normal @ prism.normal > FLUSH_FACE)
        with when(by_edge):
            halves = (self.axes * (sides * self.size)).T
            corner = halves.sum(axis=0)
            report(by_edge, on_top(prism, corner, corner - 2 * pick(level, halves), 0.0), prism.normal)

    def _face_on_top(self, prism: Prism, axis: list[Scalar], side: Scalar) -> tuple[Polygon, Array]:
        """Cuts a face to the top's outline. Its corners are in C's order, which decides between contacts that merge."""
        x, y, z = (self.axes * self.size).T
        middle, outward = pick(axis, [x, y, z]) * side, pick(axis, self.axes.T) * side
        spans = array([pick(axis, [y, -z * side, y]), pick(axis, [z * side, -x, -x * side])])
        outline = Polygon([array(corner) for corner in [(1.0, 1.0), (1.0, -1.0), (-1.0, -1.0), (-1.0, 1.0)]], 4.0)

        def linear(at_middle: Scalar, direction: Array, corner: Array) -> Scalar:
            return at_middle + corner @ (spans @ direction)

        for edge in (2, 1, 0):
            beyond = functools.partial(linear, prism.beyond(edge, middle), prism.outward[edge])
            outline = polygons.cut(outline, beyond, from_second=True)
        height = functools.partial(linear, prism.height(middle), prism.normal)
        outline = _without_least_corner(polygons.kept(outline, lambda corner: height(corner) <= 0))
        contacts = []
        for corner in outline.corners:
            dist = -height(corner) * (prism.normal @ outward)
            contacts.append(
                array([dist, *(middle + corner @ spans - prism.normal * height(corner) - outward * (dist * 0.5))])
            )
        return Polygon(contacts, outline.length), -outward

    def _on_face(self, axis: list[Scalar], outward: Array, start: Array, end: Array) -> Polygon:
        """Returns the contacts at the ends of that part of a segment which is under a face."""
        size, first, last = (rolled(axis, part) for part in (self.size, start @ self.axes, end @ self.axes))
        heights = [(side * first[i] - size[i], side * last[i] - size[i]) for i in range(2) for side in (1.0, -1.0)]
        exists, *shares = polygons.span(heights)
        contacts = []
        for share in shares:
            point = start + (end - start) * share
            dist = point @ outward - size[2]
            contacts.append((exists & (dist <= 0), array([dist, *(point - outward * (dist * 0.5))])))
        return polygons.gathered(contacts, 2)


def _without_least_corner(outline: Polygon) -> Polygon:
    """Returns the largest quadrilateral in a pentagon. A polygon with more corners keeps its length, for C to take."""
    corners, ears = outline.corners[:5], []
    for index, corner in enumerate(corners):
        back, on = corners[index - 1] - corner, corners[index - 4] - corner
        ears.append(-abs(back[0] * on[1] - back[1] * on[0]))
    five = outline.length == 5
    chosen = polygons.gathered(
        [(negate(five & least), corner) for least, corner in zip(greatest(ears), corners, strict=True)], 4
    )
    return Polygon(chosen.corners, where(five, 4.0, outline.length))
