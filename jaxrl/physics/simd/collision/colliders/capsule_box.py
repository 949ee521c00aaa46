"""A capsule and a box, with C MuJoCo's contacts.

The first is that of the sphere in the capsule that is nearest to the box. If the capsule runs on along a face or an
edge from there, a second sphere is put where it leaves that, or else at its end.
"""

from typing import NamedTuple

from jaxrl.compiler.control import when
from jaxrl.compiler.lanes import Array, Scalar, array, clip, largest, maximum, minimum, negate, smallest, where
from jaxrl.physics.simd.algebra import norm
from jaxrl.physics.simd.collision.colliders.arithmetic import ratio, rounding
from jaxrl.physics.simd.collision.colliders.choices import all_of, any_of, choose, greatest, pick, rolled, signed
from jaxrl.physics.simd.collision.colliders.meeting import Meeting


class _Line(NamedTuple):
    """A capsule's centre line along the axes of a box of `size`. Places on it are offsets from its middle."""

    middle: Array
    direction: Array
    half: Scalar
    size: Array

    def at(self, offset: Scalar) -> Array:
        return self.middle + self.direction * offset

    def from_box(self, offset: Scalar) -> Array:
        """Returns the way to a place on the line from the box's nearest point."""
        point = self.at(offset)
        return point - clip(point, -self.size, self.size)

    @property
    def pace(self) -> Array:
        """How far one goes on the line for a unit step along each axis."""
        return 1 / maximum(abs(self.direction), 1e-20)

    @property
    def slabs(self) -> tuple[Array, Array]:
        """Where the endless line enters the space between each pair of opposite faces, and where it leaves."""
        level = -self.middle * signed(self.pace, self.direction)
        return level - self.size * self.pace, level + self.size * self.pace


def collide(meeting: Meeting) -> None:
    capsule, box = meeting.first, meeting.second
    radius, half = capsule.size[:2]
    line = _Line((capsule.pos - box.pos) @ box.axes, capsule.axes[:, 2] @ box.axes, half, box.size)
    gaps = abs(line.middle) - abs(line.direction) * half - box.size
    near = meeting.near & (largest(gaps) <= radius + meeting.margin)

    def touch(mask: Scalar, offset: Scalar) -> None:
        away = line.from_box(offset)
        normal, dist = ratio(-away, norm(away)), norm(away) - radius
        meeting.found(
            mask, dist, box.pos + box.axes @ (line.at(offset) + normal * (radius + dist * 0.5)), box.axes @ normal
        )

    with when(near):
        nearest = _nearest(line)
        distance = norm(line.from_box(nearest))
        near &= distance <= radius + meeting.margin
        with when(near):
            noise = 2 * rounding() * (largest(abs(line.middle)) + half)
            outside = [abs(part) > noise for part in line.from_box(nearest)]
            at_corner, corner = _corner(line, nearest, outside)
            at_face = negate(any_of(outside[index] & outside[index - 1] for index in range(3)))
            first, second = _over_face(line, nearest, outside)
            at_others = choose(at_corner, _past_corner(line, nearest, corner), _past_edge(line, nearest, outside))
            has_second, second = choose(at_face, [True, second], at_others)
            # C has rules of its own for a centre line that enters the box, and for one without a single nearest place.
            level = (abs(pick(outside, line.direction)) < 1e-12) & (minimum(abs(first), abs(second)) < half)
            unusual = (distance < 0.01 * radius) | where(at_face, level, _parallel_to_an_edge(line))
            touch(near & negate(unusual), where(at_face, first, nearest))
            touch(near & negate(unusual) & has_second, second)
            meeting.in_c(near & unusual)


def _nearest(line: _Line) -> Scalar:
    """Returns where the line comes nearest to the box.

    The slope of the squared distance rises along the line, and is linear between the places where a face's plane is
    crossed. So the two such places that enclose its zero give that exactly.
    """

    def with_slope(offset: Scalar) -> list[Scalar]:
        return [offset, line.from_box(offset) @ line.direction]

    low, high = with_slope(-line.half), with_slope(line.half)
    for crossing in array(line.slabs).flat:
        place = with_slope(crossing)
        between = (crossing > low[0]) & (crossing < high[0])
        low, high = choose(between & (place[1] < 0), place, low), choose(between & (place[1] >= 0), place, high)
    zero = low[0] + (high[0] - low[0]) * ratio(low[1], low[1] - high[1])
    return where(low[1] >= 0, low[0], where(high[1] <= 0, high[0], zero))


def _over_face(line: _Line, nearest: Scalar, outside: list[Scalar]) -> list[Scalar]:
    """Returns both ends of the part of the line that is over the nearest face, the nearer first."""
    enters, leaves = line.slabs
    start = clip(largest(where(array(outside), -line.half, enters)), -line.half, nearest)
    stop = clip(smallest(where(array(outside), line.half, leaves)), nearest, line.half)
    return choose(nearest - start <= stop - nearest, [start, stop], [stop, start])


def _past_edge(line: _Line, nearest: Scalar, outside: list[Scalar]) -> list[Scalar]:
    """Returns whether the line passes across the nearest edge, and where it then leaves the face that it follows."""
    edge = [negate(mask) for mask in outside]
    point, direction, size, pace = (
        rolled(edge, part) for part in (line.at(nearest), line.direction, line.size, line.pace)
    )
    inward = [(point[index] > 0) ^ (direction[index] > 0) for index in range(2)]
    follows = greatest(abs(direction[:2]))
    way = where(pick(follows, inward), 1.0, -1.0)
    to_side = (size[2] - where(way * direction[2] > 0, point[2], -point[2])) * pace[2]
    step = smallest([line.half - way * nearest, 2 * pick(follows, size[:2] * pace[:2]), to_side])
    return [(inward[0] ^ inward[1]) | (abs(nearest) < line.half), nearest + way * step]


def _corner(line: _Line, nearest: Scalar, outside: list[Scalar]) -> tuple[Scalar, Array]:
    """Returns whether C takes a corner to be nearest, and a point with that corner's signs.

    It also does so if the capsule's end is beside an edge, but the endless line passes that edge beyond the corner.
    """
    across = where(array(outside), line.direction, 0.0)
    passing = line.at(nearest - line.from_box(nearest) @ across / maximum(across @ across, 1e-30))
    beyond = any_of(negate(outside[index]) & (abs(passing[index]) > line.size[index]) for index in range(3))
    return all_of(outside) | beyond, where(array(outside), line.at(nearest), passing)


def _past_corner(line: _Line, nearest: Scalar, corner: Array) -> list[Scalar]:
    """Returns whether the line passes by the nearest corner, and where it leaves the edge or face that it follows."""
    inward = [(place > 0) ^ (way > 0) for place, way in zip(corner, line.direction, strict=True)]
    odd = [(inward[index] ^ inward[index - 1]) & (inward[index] ^ inward[index - 2]) for index in range(3)]
    lengths = rolled(odd, 2 * line.size * line.pace)
    along_edge = pick(odd, line.direction * line.direction) > 0.5
    way = where(pick(odd, inward) ^ along_edge, -1.0, 1.0)
    step = minimum(line.half - way * nearest, where(along_edge, lengths[2], minimum(lengths[0], lengths[1])))
    return [any_of(odd), nearest + way * step]


def _parallel_to_an_edge(line: _Line) -> Scalar:
    squares, areas = line.direction * line.direction, line.size * line.half
    sines = [squares[index - 1] + squares[index - 2] for index in range(3)]
    return any_of((sine * area * area < 2e-15) | (sine < 1e-11) for sine, area in zip(sines, areas, strict=True))
