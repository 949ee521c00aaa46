"""The pairs whose contacts C MuJoCo finds. It is called only for the lanes in which they are not shown to be apart."""

import mujoco

from jaxrl.compiler.control import count, leave_unless, when
from jaxrl.compiler.lanes import Array, Scalar, array, clip, largest, maximum, negate, where
from jaxrl.compiler.memory import Variable
from jaxrl.physics.simd.algebra import IDENTITY, norm
from jaxrl.physics.simd.collision.colliders import supports
from jaxrl.physics.simd.collision.colliders.arithmetic import rounding
from jaxrl.physics.simd.collision.colliders.choices import greatest, pick
from jaxrl.physics.simd.collision.colliders.meeting import Collider, Geom, Meeting

_ROUNDS = 6


def from_plane(model: mujoco.MjModel, shape: str, geoms: list[tuple[int, int]]) -> Collider:
    support = supports.support(model, shape, [geom for _, geom in geoms])

    def collide(meeting: Meeting) -> None:
        plane, geom = meeting.first, meeting.second
        point, excess = support(geom, down := -plane.axes[:, 2] @ geom.axes)
        gap = (geom.pos - plane.pos) @ plane.axes[:, 2] - point @ down - excess
        meeting.in_c(meeting.near & negate(gap > meeting.margin + _slack(geom)))

    return collide


def from_each_other(model: mujoco.MjModel, shapes: tuple[str, str], geoms: list[tuple[int, int]]) -> Collider:
    """Tries the faces of both geoms' boxes, and then searches for a direction that parts the shapes themselves.

    The search is Gilbert's: a point of the shapes' difference moves toward zero, to the nearest place in the triangle
    that it forms with the last two extreme points. Any direction may prove a gap, so the search need not be exact.
    """
    reach, other_reach = (
        supports.support(model, shape, [both[side] for both in geoms]) for side, shape in enumerate(shapes)
    )

    def collide(meeting: Meeting) -> None:
        first, second = meeting.first, meeting.second
        pos, turn = (second.pos - first.pos) @ first.axes, first.axes.T @ second.axes
        between, (size, other_size) = pos + turn @ second.box[0] - first.box[0], (first.box[1], second.box[1])
        gaps = [*(abs(between) - size - abs(turn) @ other_size), *(abs(between @ turn) - other_size - size @ abs(turn))]
        enough = meeting.margin + _slack(first) + _slack(second)
        unproven = Variable(meeting.near & negate(largest(gaps) > enough))

        def across(direction: Array) -> tuple[Array, Scalar]:
            """Returns the way between the extreme points, and a lower bound on the gap, along a unit direction."""
            own, other = reach(first, direction), other_reach(second, -direction @ turn)
            way = pos + turn @ other.point - own.point
            return way, way @ direction - own.excess - other.excess

        with when(unproven.value):
            axis = pick(greatest(gaps), [*IDENTITY, *turn.T])
            direction, nearest, last = Variable(where(axis @ between < 0, -axis, axis)), Variable(pos), Variable(pos)
            for number in count(_ROUNDS):
                way, gap = across(direction.value)
                unproven.value &= negate(gap > enough)
                leave_unless(unproven.value)
                nearest.value = where(number == 0, way, _nearest_to_zero(way, nearest.value, last.value))
                last.value, direction.value = way, nearest.value / norm(nearest.value)
            meeting.in_c(unproven.value)

    return collide


def _slack(geom: Geom) -> Scalar:
    """Returns more than a geom's surface may be off by, through rounding here or in the tables."""
    return 1e-5 * geom.box[1].sum() + 4 * rounding() * largest(abs(geom.pos))


def _nearest_to_zero(new: Array, first: Array, second: Array) -> Array:
    """Returns a triangle's nearest point to zero, among its inside and its two edges at the `new` corner."""
    edges = array([first - new, second - new])
    (a, b), (_, c) = edges @ edges.T
    pulls, determinant = -edges @ new, a * c - b * b
    shares = array([c * pulls[0] - b * pulls[1], a * pulls[1] - b * pulls[0]])
    inside = (shares[0] > 0) & (shares[1] > 0) & (shares.sum() < determinant) & (determinant > 1e-5 * a * c)
    on_edges = new + edges * clip(pulls / maximum(array([a, c]), 1e-30), 0.0, 1.0)[:, None]
    on_edge = where(on_edges[0] @ on_edges[0] <= on_edges[1] @ on_edges[1], *on_edges)
    return where(inside, new + shares @ edges / determinant, on_edge)
