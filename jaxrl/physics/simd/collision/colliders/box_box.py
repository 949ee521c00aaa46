"""Two boxes, with C MuJoCo's contacts.

Of the 15 directions that may separate them, the one with the least overlap decides. If that is across two edges, there
is one contact. If it is a face's normal, the other box's opposing face is cut to that face's outline, and each corner
of what remains is a contact.
"""

import functools
import itertools
from typing import NamedTuple

from jaxrl.compiler.control import count, leave_unless, when
from jaxrl.compiler.lanes import Array, Scalar, array, clip, largest, maximum, negate, sqrt, where, zeros
from jaxrl.compiler.memory import Table
from jaxrl.physics.simd.algebra import IDENTITY
from jaxrl.physics.simd.collision.colliders import polygons
from jaxrl.physics.simd.collision.colliders.arithmetic import ratio, rounding
from jaxrl.physics.simd.collision.colliders.choices import any_of, choose, greatest, pick, rolled, signed
from jaxrl.physics.simd.collision.colliders.meeting import Geom, Meeting

_EDGE_BIAS = 1e-6
"""By this share of its overlap, a pair of edges must beat what came before it."""
_NEAR_FACE, _NEAR_FACE_BIAS = 0.99, 0.05
"""Edges whose direction has this cosine with the best face's normal must beat that face by this larger share."""


class _View(NamedTuple):
    """One box, and the other as seen along its axes."""

    pos: Array
    axes: Array
    size: Array
    other_pos: Array
    other_axes: Array
    other_size: Array

    def gaps(self) -> Array:
        """Returns how far apart the boxes are along each of this one's axes."""
        return abs(self.other_pos) - self.size - abs(self.other_axes) @ self.other_size


class _Edges(NamedTuple):
    """A direction across an edge of each box, along the first's axes, and how far apart the boxes are along it."""

    gap: Scalar
    direction: Array
    first_axis: Scalar
    second_axis: Scalar


def collide(meeting: Meeting) -> None:
    first, second = _views(meeting.first, meeting.second)
    noise = rounding() * (largest(abs(first.pos)) + first.size.sum() + second.size.sum())
    gaps = [*first.gaps(), *second.gaps()]
    face_gap, faces = largest(gaps), greatest(gaps)
    near = meeting.near & (face_gap <= meeting.margin)
    with when(near):
        edges = _best_edges(first, face_gap + noise)
        normal = pick(faces, [*IDENTITY, *first.other_axes.T])
        like_face = abs(normal @ edges.direction) > _NEAR_FACE
        like_face &= edges.gap < face_gap + _NEAR_FACE_BIAS * abs(face_gap)
        on_edges = (edges.first_axis >= 0) & negate(like_face)
        near &= edges.gap <= meeting.margin + noise
        with when(near & on_edges):
            meeting.found(near & on_edges, *_between_edges(first, edges))
        with when(near & negate(on_edges)):
            of_first = any_of(faces[:3])
            axis = [faces[index] | faces[index + 3] for index in range(3)]
            _on_face(meeting, near & negate(on_edges), choose(of_first, first, second), axis, of_first, noise)


def _views(first: Geom, second: Geom) -> tuple[_View, _View]:
    apart, turn = second.pos - first.pos, first.axes.T @ second.axes
    return (
        _View(first.pos, first.axes, first.size, apart @ first.axes, turn, second.size),
        _View(second.pos, second.axes, second.size, -apart @ second.axes, turn.T, first.size),
    )


def _best_edges(view: _View, to_beat: Scalar) -> _Edges:
    """Returns the edges with the widest gap. Their axes are −1 if none is wider than `to_beat`."""
    best = _Edges(to_beat, zeros(3), -1.0, -1.0)
    for own, other in itertools.product(range(3), repeat=2):
        direction, edge = zeros(3), view.other_axes[:, other]
        direction[own - 2], direction[own - 1] = -edge[own - 1], edge[own - 2]
        square = direction @ direction
        reach = abs(direction) @ view.size
        for across in (other - 2, other - 1):
            reach += abs(direction @ view.other_axes[:, across]) * view.other_size[across]
        gap = ratio(abs(direction @ view.other_pos) - reach, sqrt(square))
        better = (square > max(1e-8, 10 * rounding()) ** 2) & (gap - _EDGE_BIAS * abs(gap) > best.gap)
        best = choose(better, _Edges(gap, ratio(direction, sqrt(square)), float(own), float(other)), best)
    return best


def _between_edges(view: _View, edges: _Edges) -> tuple[Scalar, Array, Array]:
    """Returns the distance, place and normal where the two edges come nearest."""
    normal = where(edges.direction @ view.other_pos < 0, -edges.direction, edges.direction)
    own, other = (array([axis == index for index in range(3)]) for axis in (edges.first_axis, edges.second_axis))
    along, other_along = where(own, 1.0, 0.0), pick(other, view.other_axes.T)
    half, other_half = pick(own, view.size), pick(other, view.other_size)
    middle = where(own, 0.0, signed(view.size, normal))
    other_corner = where(other, 0.0, signed(view.other_size, normal @ view.other_axes))
    other_middle = view.other_pos - view.other_axes @ other_corner
    apart, cosine, across = other_middle - middle, pick(own, other_along), where(own, 0.0, other_along)
    # Only what is across the first edge places the crossing on the second, so nearly parallel edges lose no digits.
    crossing = pick(own, apart) - cosine * (across @ apart) / maximum(across @ across, 1e-30)
    other_offset = clip(cosine * clip(crossing, -half, half) - other_along @ apart, -other_half, other_half)
    point = middle + along * clip(pick(own, apart) + cosine * other_offset, -half, half)
    other_point = other_middle + other_along * other_offset
    return (other_point - point) @ normal, view.pos + view.axes @ ((point + other_point) * 0.5), view.axes @ normal


def _on_face(meeting: Meeting, mask: Scalar, view: _View, axis: list[Scalar], of_first: Scalar, noise: Scalar) -> None:
    """Reports the contacts on the face of `view`'s own box that is across `axis` and looks at the other box."""
    axes, size, centre, turn = (
        rolled(axis, part) for part in (view.axes.T, view.size, view.other_pos, view.other_axes)
    )
    upward = where(centre[2] >= 0, 1.0, -1.0)
    axes, centre, turn = (array([*part[:2], part[2] * upward]) for part in (axes, centre, turn))
    u, v, out = rolled(greatest(abs(turn[2])), (turn * view.other_size).T)
    middle = centre - where(out[2] > 0, out, -out) - IDENTITY[2] * size[2]
    outline = polygons.Polygon([middle + u + v, middle - u + v, middle - u - v, middle + u - v], 4.0)

    def outside(index: int, side: float, point: Array) -> Scalar:
        """A corner that lies on the outline, as with boxes of one width, must not become two through rounding."""
        beyond = side * point[index] - size[index]
        return where(abs(beyond) < maximum(noise, 1e-7 * size[index]), 0.0, beyond)

    for index, side in itertools.product(range(2), (1.0, -1.0)):
        outline = polygons.cut(outline, functools.partial(outside, index, side))
    outline = polygons.kept(outline, lambda point: point[2] <= meeting.margin)
    corners, normal = Table(outline.corners), where(of_first, axes[2], -axes[2])
    for index in count(len(outline.corners)):
        leave_unless(mask & outline.has(index))
        x, y, dist = corners[index]
        meeting.found(mask & outline.has(index), dist, view.pos + array([x, y, size[2] + dist * 0.5]) @ axes, normal)
