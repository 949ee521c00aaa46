"""Where a ray meets a primitive shape, and whether a point is inside one. All is in the shape's own frame."""

from typing import NamedTuple

from jaxrl.compiler.lanes import Array, Scalar, array, clip, largest, maximum, minimum, smallest, sqrt, where
from jaxrl.physics.simd.algebra import IDENTITY, TINY, unit

SOLIDS = ("sphere", "capsule", "ellipsoid", "cylinder", "box")
_FAR = 1e20


class _Crossing(NamedTuple):
    """How far along a line it enters a convex shape, and leaves it. If it misses, it leaves before it enters."""

    entry: Scalar
    exit: Scalar


def distance(shape: str, size: Array, origin: Array, direction: Array) -> Scalar:
    """Returns how far a ray goes to a solid's surface, from either side, or to a plane's front. A miss is −1."""
    if shape == "plane":
        found = origin[2] / maximum(-direction[2], TINY)
        x, y = ((size[axis] <= 0) | (abs(origin[axis] + found * direction[axis]) <= size[axis]) for axis in (0, 1))
        return where((direction[2] < -TINY) & (found >= 0) & x & y, found, -1.0)
    entry, exit_ = _crossing(shape, size, origin, direction)
    return where((entry <= exit_) & (exit_ >= 0), where(entry >= 0, entry, exit_), -1.0)


def normal(shape: str, size: Array, point: Array) -> Array:
    """Returns the outward normal at a point of the surface."""
    if shape == "plane":
        return IDENTITY[2]
    if shape == "ellipsoid":
        return unit(point / (size * size))
    if shape in ("sphere", "capsule"):
        return unit(_from_axis(shape, size, point))
    x, y, z = (axis * where(along < 0, -1.0, 1.0) for axis, along in zip(IDENTITY, point, strict=True))
    if shape == "cylinder":
        on_cap = abs(point[2]) - size[1] > sqrt(point[:2] @ point[:2]) - size[0]
        return where(on_cap, z, unit(array([*point[:2], 0.0])))
    beyond = abs(point) - size
    return where(beyond[0] >= largest(beyond[1:]), x, where(beyond[1] >= beyond[2], y, z))


def contains(shape: str, size: Array, point: Array) -> Scalar:
    if shape == "box":
        return largest(abs(point) - size) < 0
    if shape == "cylinder":
        return (abs(point[2]) < size[1]) & (point[:2] @ point[:2] < size[0] * size[0])
    scaled = point / size if shape == "ellipsoid" else _from_axis(shape, size, point) / size[0]
    return scaled @ scaled < 1


def _from_axis(shape: str, size: Array, point: Array) -> Array:
    """Returns a point's offset from the centre of a sphere, or from the nearest place on a capsule's axis."""
    return point if shape == "sphere" else array([*point[:2], point[2] - clip(point[2], -size[1], size[1])])


def _crossing(shape: str, size: Array, origin: Array, direction: Array) -> _Crossing:
    if shape == "box":
        return _within_all([_slab(*axis) for axis in zip(size, origin, direction, strict=True)])
    if shape in ("sphere", "ellipsoid"):
        radii = size if shape == "ellipsoid" else size[0]
        return _ball(origin / radii, direction / radii)
    tube = _ball(origin[:2] / size[0], direction[:2] / size[0])
    cylinder = _within_all([tube, _slab(size[1], origin[2], direction[2])])
    if shape == "cylinder":
        return cylinder
    ends = [_ball((origin - IDENTITY[2] * height) / size[0], direction / size[0]) for height in (size[1], -size[1])]
    parts = [_unless(cylinder.entry > cylinder.exit, cylinder), *ends]
    return _Crossing(smallest([part.entry for part in parts]), largest([part.exit for part in parts]))


def _ball(origin: Array, direction: Array) -> _Crossing:
    """Crosses the unit ball or disc. Measuring from the line's nearest point keeps digits when the origin is far."""
    square = direction @ direction
    middle = -(origin @ direction) / maximum(square, TINY)
    nearest = origin + direction * middle
    spare = 1 - nearest @ nearest
    half = sqrt(maximum(spare, 0.0) / maximum(square, TINY))
    return _unless(spare < 0, _Crossing(middle - half, middle + half))


def _slab(half: Scalar, origin: Scalar, direction: Scalar) -> _Crossing:
    one, other = ((side - origin) / where(abs(direction) < TINY, TINY, direction) for side in (-half, half))
    return _Crossing(minimum(one, other), maximum(one, other))


def _within_all(parts: list[_Crossing]) -> _Crossing:
    return _Crossing(largest([part.entry for part in parts]), smallest([part.exit for part in parts]))


def _unless(missed: Scalar, crossing: _Crossing) -> _Crossing:
    return _Crossing(where(missed, _FAR, crossing.entry), where(missed, -_FAR, crossing.exit))
