"""Convex polygons and segments that are cut down by half planes. Each lane has its own number of corners."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jaxrl.compiler.lanes import Array, Scalar, maximum, minimum, negate, where
from jaxrl.physics.simd.collision.colliders.arithmetic import ratio


class Polygon(NamedTuple):
    """Corners in their cyclic order, of which each lane uses the first `length`."""

    corners: list[Array]
    length: Scalar

    def has(self, index: int) -> Scalar:
        return self.length > index


def gathered(candidates: Iterable[tuple[Scalar, Array]], room: int) -> Polygon:
    """Returns the polygon of those points whose masks are true, of which there must be no more than `room`."""
    corners: list[Array] = []
    length = 0.0
    for mask, point in candidates:
        corners = [where(length == index, point, corner) for index, corner in enumerate(corners)]
        if len(corners) < room:
            corners.append(point)
        length = length + where(mask, 1.0, 0.0)
    return Polygon(corners, length)


def cut(polygon: Polygon, outside: Callable[[Array], Scalar], from_second: bool = False) -> Polygon:
    """Returns the part of a polygon where a linear function is at most zero, by Sutherland and Hodgman's method.

    `from_second` moves the first corner to the end, as one of MuJoCo's two routines for this does.
    """
    corners, candidates = polygon.corners, []
    heights = [outside(corner) for corner in corners]
    for index, (start, height) in enumerate(zip(corners, heights, strict=True)):
        used, following = polygon.has(index), (index + 1) % len(corners)
        end = where(polygon.has(index + 1), corners[following], corners[0])
        end_height = where(polygon.has(index + 1), heights[following], heights[0])
        crossing = (used & (height * end_height < 0), start + (end - start) * ratio(height, height - end_height))
        if from_second:
            candidates += [crossing, (used & (end_height <= 0), end)]
        else:
            candidates += [(used & (height <= 0), start), crossing]
    return gathered(candidates, len(corners) + 1)


def kept(polygon: Polygon, wanted: Callable[[Array], Scalar]) -> Polygon:
    candidates = [(polygon.has(index) & wanted(corner), corner) for index, corner in enumerate(polygon.corners)]
    return gathered(candidates, len(candidates))


def span(heights: Sequence[tuple[Scalar, Scalar]]) -> tuple[Scalar, Scalar, Scalar]:
    """Finds the part of a segment where each of some linear functions is at most zero, from their values at its ends.

    Returns whether there is one, and where it starts and stops, from 0 to 1.
    """
    exists, start, stop = True, 0.0, 1.0
    for first, last in heights:
        crossing = ratio(first, first - last)
        start, stop = where(first > 0, maximum(start, crossing), start), where(last > 0, minimum(stop, crossing), stop)
        exists = exists & negate((first > 0) & (last > 0))
    return exists & (start <= stop), start, stop
