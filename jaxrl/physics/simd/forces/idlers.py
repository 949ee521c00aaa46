"""The way of a tendon over several parallel cylinders with no site between them, which MuJoCo calls a wrapping chain.

The side sites give a guide, a line that bends once on each idler. The tendon takes the shortest way that winds about
each idler as the guide does. It is found among all tangents from one circle to a later one, by dynamic programming.
All is in the frame of the first cylinder, and places along the tendon are numbered from its first site, which is 0.
"""

import itertools
import math
from typing import NamedTuple

from jaxrl.compiler.lanes import Array, Scalar, array, clip, maximum, negate, sqrt, where, zeros
from jaxrl.physics.simd.algebra import TINY, norm, unit
from jaxrl.physics.simd.angles import angle_between, angle_of, left_of, nearest_to

_NEVER = 1e20
"""The length of a way that is not allowed."""
_SLACK = 1e-4
"""How far an arc may run backward, in radians, so that rounding leaves some way open where the tendon lifts off."""


class Idler(NamedTuple):
    centre: Array
    radius: Scalar
    side: Array


class Stretch(NamedTuple):
    """A straight part that the tendon may have between two places. Its direction is zero where it does not."""

    places: tuple[int, int]
    start: Array
    direction: Array


class _Circle(NamedTuple):
    """A place, with a radius that is negative for passing it clockwise, and zero for a site."""

    place: int
    centre: Array
    radius: Scalar


class _Tangent(NamedTuple):
    circles: tuple[_Circle, _Circle]
    start: Array
    end: Array
    direction: Array


class _Route(NamedTuple):
    """A way in the plane. For each tangent, it says whether it takes that, and how long it is up to there."""

    length: Scalar
    taken: Array
    before: Array


def over_idlers(
    start: Array, end: Array, idlers: list[Idler], spool: tuple[Scalar, Scalar] | None
) -> tuple[Scalar, list[Stretch]]:
    """Returns the length and the straight parts. `spool` is the radius and winding of a drum that `start` is on."""
    flat = [Idler(idler.centre[:2], idler.radius, idler.side[:2]) for idler in idlers]
    chain = _Chain(_Circle(0, start[:2], 0.0), zeros(2) if spool else start[:2], flat, end[:2])
    options = [(chain.tangents, chain.shortest())]
    if spool:
        wound, tangents, route = _from_drum(start[:2], end[:2], flat, *spool)
        options = [(tangents, _only(wound, route)), (chain.tangents, _only(negate(wound), options[0][1]))]
    level, rise = sum(route.length for _, route in options), end[2] - start[2]
    length, stretches = sqrt(level * level + rise * rise), []
    for tangents, route in options:
        for tangent, taken, before in zip(tangents, route.taken, route.before, strict=True):
            point = array([*tangent.start, start[2] + rise * before / maximum(level, TINY)])
            direction = array([*(tangent.direction * level), rise]) / maximum(length, TINY)
            places = tangent.circles[0].place, tangent.circles[1].place
            stretches.append(Stretch(places, where(taken, point, 0.0), where(taken, direction, 0.0)))
    return length, _merged(stretches)


def _merged(stretches: list[Stretch]) -> list[Stretch]:
    """Sums the stretches between each two places, of which at most one is taken."""
    found: dict[tuple[int, int], Stretch] = {}
    for places, start, direction in stretches:
        other = found.get(places, Stretch(places, 0.0, 0.0))
        found[places] = Stretch(places, start + other.start, direction + other.direction)
    return list(found.values())


def _only(mask: Scalar, route: _Route) -> _Route:
    return _Route(where(mask, route.length, 0.0), where(mask, route.taken, False), route.before)


def _from_drum(
    anchor: Array, end: Array, idlers: list[Idler], radius: Scalar, winding: Scalar
) -> tuple[Scalar, list[_Tangent], _Route]:
    """Returns whether any of the tendon is on the drum, and its way if so. Turns count up to the first idler."""
    winding = nearest_to(winding, angle_between(anchor, idlers[0].centre), 2 * math.pi)
    sign = where(winding > 0, 1.0, -1.0)
    chain = _Chain(_Circle(0, zeros(2), sign * radius), zeros(2), idlers, end)
    route, lead = chain.shortest(), sqrt(maximum(anchor @ anchor - radius * radius, 0.0))
    each = zip(chain.tangents, route.taken, strict=True)
    parting = sum(where(taken, tangent.start, 0.0) for tangent, taken in each if tangent.circles[0].place == 0)
    arc = sign * (winding - angle_between(parting, idlers[0].centre)) - angle_of(radius, lead)
    on_drum = lead + maximum(radius - norm(anchor), 0.0) + radius * arc
    return arc > 0, chain.tangents, _Route(route.length + on_drum, route.taken, route.before + on_drum)


class _Chain:
    def __init__(self, first: _Circle, guide_start: Array, idlers: list[Idler], end: Array) -> None:
        self._idlers, self._last = dict(enumerate(idlers, 1)), len(idlers) + 1
        self._guide = [
            guide_start,
            *(each.centre + unit(each.side - each.centre) * each.radius for each in idlers),
            end,
        ]
        self._usable = {place: self._is_usable(place, first.centre, end) for place in self._idlers}
        circles = [
            _Circle(at, each.centre, each.radius * sign) for at, each in self._idlers.items() for sign in (1, -1)
        ]
        pairs = itertools.combinations([first, *circles, _Circle(self._last, end, 0.0)], 2)
        self.tangents = [_tangent(one, other) for one, other in pairs if one.place < other.place]

    def shortest(self) -> _Route:
        """If no way clears all idlers, one only has to clear those that it skips. Failing that, it touches all."""
        clear, clear_between, touching = array([self._permits(tangent) for tangent in self.tangents]).T
        route = self._best(touching, any_arc=True)
        for allowed in (clear_between, clear):
            better = self._best(allowed, any_arc=False)
            route = _Route(*(where(better.length < _NEVER, *both) for both in zip(better, route, strict=True)))
        return route

    def _is_usable(self, place: int, start: Array, end: Array) -> Scalar:
        """An idler is skipped while it holds an end of the tendon, or lies within another."""
        centre, radius, _ = self._idlers[place]
        usable = (norm(start - centre) >= radius) & (norm(end - centre) >= radius)
        for at, other in self._idlers.items():
            if at != place:
                within = norm(centre - other.centre) + radius <= other.radius
                usable &= negate(within & ((radius < other.radius) | (at < place)))
        return usable

    def _permits(self, tangent: _Tangent) -> tuple[Scalar, Scalar, Scalar]:
        """Returns whether a tangent passes all idlers rightly, and those between its ends, and follows the guide."""
        first, last = (circle.place for circle in tangent.circles)
        clear = clear_between = touching = True
        for place, idler in self._idlers.items():
            usable = self._usable[place]
            if place in (first, last):
                radius = tangent.circles[place == last].radius
                guided = (self._guide_sweep(place, place - 1, place + 1) > 0) ^ (radius < 0)
                clear, clear_between, touching = clear & usable, clear_between & usable, touching & usable & guided
                continue
            line, apart = tangent.end - tangent.start, idler.centre - tangent.start
            miss = apart - line * clip(apart @ line / maximum(line @ line, TINY), 0.0, 1.0)
            sweep = _sweep(idler.centre, [self._guide[first], tangent.start, tangent.end, self._guide[last]])
            alike = abs(sweep - self._guide_sweep(place, first, last)) < math.pi
            passes = negate(usable) | ((miss @ miss >= idler.radius * idler.radius) & alike)
            clear &= passes
            if first < place < last:
                clear_between, touching = clear_between & passes, touching & negate(usable)
        return clear, clear_between, touching

    def _guide_sweep(self, around: int, first: int, last: int) -> Scalar:
        return _sweep(self._idlers[around].centre, self._guide[first : last + 1])

    def _arc(self, arriving: _Tangent, leaving: _Tangent) -> Scalar:
        """Returns the angle on the idler between two tangents, which is what they leave of the guide's sweep."""
        (before, circle), after = arriving.circles, leaving.circles[1]
        way_in = _sweep(circle.centre, [self._guide[before.place], arriving.start, arriving.end])
        way_out = _sweep(circle.centre, [leaving.start, leaving.end, self._guide[after.place]])
        return self._guide_sweep(circle.place, before.place, after.place) - way_in - way_out

    def _best(self, allowed: Array, any_arc: bool) -> _Route:
        """Finds the shortest way up to each tangent, which are in the order of their starts, and then walks back."""
        count = len(self.tangents)
        before, lengths, previous = zeros(3, count)
        for index, tangent in enumerate(self.tangents):
            circle = tangent.circles[0]
            before[index], previous[index] = _NEVER if circle.place else 0.0, -1.0
            for earlier, arriving in enumerate(self.tangents[:index]):
                if arriving.circles[1] is circle:
                    arc = self._arc(arriving, tangent) * circle.radius
                    length = lengths[earlier] + abs(arc)
                    shorter = (length < before[index]) & (any_arc or arc >= -_SLACK * abs(circle.radius))
                    before[index] = where(shorter, length, before[index])
                    previous[index] = where(shorter, float(earlier), previous[index])
            lengths[index] = where(allowed[index], before[index] + norm(tangent.end - tangent.start), _NEVER)
        total, current = _NEVER, -1.0
        for index, tangent in enumerate(self.tangents):
            if tangent.circles[1].place == self._last:
                shorter = lengths[index] < total
                total, current = where(shorter, lengths[index], total), where(shorter, float(index), current)
        taken = zeros(count)
        for index in reversed(range(count)):
            taken[index] = current == index
            current = where(taken[index], previous[index], current)
        return _Route(total, taken, before)


def _tangent(first: _Circle, second: _Circle) -> _Tangent:
    """Returns the common tangent. Circles that overlap, and are passed on opposite sides, pinch it to a point."""
    apart = second.centre - first.centre
    sine = clip((first.radius - second.radius) / maximum(norm(apart), TINY), -1.0, 1.0)
    direction = unit(apart) * sqrt(1 - sine * sine) + left_of(unit(apart)) * sine
    pinched = (abs(sine) >= 1) & (first.radius * second.radius < 0)
    pinch = first.centre + apart * (abs(first.radius) / maximum(abs(first.radius - second.radius), TINY))
    start, end = (where(pinched, pinch, each.centre - left_of(direction) * each.radius) for each in (first, second))
    return _Tangent((first, second), start, end, direction)


def _sweep(centre: Array, points: list[Array]) -> Scalar:
    """Returns the angle by which a line through points winds about a centre."""
    return sum(angle_between(one - centre, other - centre) for one, other in itertools.pairwise(points))
