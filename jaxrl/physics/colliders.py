"""Where two simple shapes touch. Each function gives the points that C MuJoCo gives, which MJX often does not.

A function always returns the same number of contacts, whether or not the shapes touch. The constraints leave out those
whose distance is beyond the margin.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

SLACK = 1e-7
"""Geoms that a model places exactly against each other do not yet push in C. Rounding to float32 may make them overlap,
by about this share of their size, so the back ends take each distance to be that much larger."""
_X, _Y, _Z = np.eye(3, dtype=np.float32)
_NOISE = 1e-6
"""A vector that is shorter than this has no direction that float32 can tell from rounding."""
_PARALLEL = 1e-4
"""C takes two capsules to be parallel when the sine of their angle is below this."""
_FAR = 1e3
"""The distance of a contact that does not exist."""


class Geom(NamedTuple):
    """A geom's position [3], its axes as the columns of a matrix [3, 3], and its size [3]."""

    pos: jax.Array
    axes: jax.Array
    size: jax.Array


class Contact(NamedTuple):
    """The distance between the surfaces, the point midway between them, and the normal and two tangents as rows."""

    dist: jax.Array
    pos: jax.Array
    frame: jax.Array


Collider = Callable[[Geom, Geom], list[Contact]]


def frame(normal: jax.Array) -> jax.Array:
    """Returns MuJoCo's frame for a contact. Its first tangent lies toward y, unless the normal is near that."""
    toward = jnp.where(jnp.abs(normal[1]) < 0.5, _Y, _Z)
    tangent = toward - normal * (normal @ toward)
    tangent /= jnp.linalg.norm(tangent)
    return jnp.stack([normal, tangent, jnp.cross(normal, tangent)])


def plane_sphere(plane: Geom, sphere: Geom) -> list[Contact]:
    return [_on_plane(plane, sphere.pos, sphere.size[0])]


def plane_capsule(plane: Geom, capsule: Geom) -> list[Contact]:
    """Returns a contact at each end. Their friction pyramids point along the capsule, or if it is upright, along x."""
    normal, axis = plane.axes[:, 2], capsule.axes[:, 2]
    tangent = _direction(_across(axis, normal), _direction(_across(_X, normal), _Y))
    rotated = jnp.stack([normal, tangent, jnp.cross(normal, tangent)])
    ends = [capsule.pos + side * capsule.size[1] * axis for side in (1, -1)]
    return [_on_plane(plane, end, capsule.size[0])._replace(frame=rotated) for end in ends]


def plane_ellipsoid(plane: Geom, ellipsoid: Geom) -> list[Contact]:
    up = (plane.axes[:, 2] @ ellipsoid.axes) * ellipsoid.size
    return [_on_plane(plane, ellipsoid.pos - ellipsoid.axes @ (up * ellipsoid.size) / jnp.linalg.norm(up))]


def plane_cylinder(plane: Geom, cylinder: Geom) -> list[Contact]:
    """Returns the lowest point of each rim, and two more on the lower rim that make a triangle with its lowest."""
    (radius, height, _), up = cylinder.size, plane.axes[:, 2] @ cylinder.axes
    down = radius * _direction(-up * (1 - _Z), _X)
    lower = jnp.where(up[2] > 0, -_Z, _Z)
    end, sideways = height * lower, np.sqrt(0.75) * jnp.cross(down, lower)
    points = [end + down, down - end, end - down / 2 + sideways, end - down / 2 - sideways]
    return [_on_plane(plane, cylinder.pos + cylinder.axes @ point) for point in points]


def plane_box(plane: Geom, box: Geom) -> list[Contact]:
    """Returns the lower corner of each of the four diagonals, in the order of C's numbers for them.

    The three bits of a corner's number say whether it is on the positive side of x, y and z.
    """
    rises = (plane.axes[:, 2] @ box.axes) * box.size
    numbers = [
        jnp.where(rises @ _signs(number) > 0, np.float32(7 - number), np.float32(number))
        for number in (4.0, 5.0, 6.0, 7.0)
    ]
    for low, high in ((0, 1), (2, 3), (0, 2), (1, 3), (1, 2)):
        numbers[low], numbers[high] = jnp.minimum(numbers[low], numbers[high]), jnp.maximum(numbers[low], numbers[high])
    return [_on_plane(plane, box.pos + box.axes @ (box.size * _signs(number))) for number in numbers]


def sphere_sphere(first: Geom, second: Geom) -> list[Contact]:
    return [_between_centres(first, second)]


def sphere_capsule(sphere: Geom, capsule: Geom) -> list[Contact]:
    return [_between_centres(sphere, _along(capsule, _nearest(capsule, sphere.pos)))]


def sphere_cylinder(sphere: Geom, cylinder: Geom) -> list[Contact]:
    (radius, height, _), centre = cylinder.size, (sphere.pos - cylinder.pos) @ cylinder.axes
    ways_out = jnp.stack([_direction(centre * (1 - _Z), _X), jnp.where(centre[2] > 0, _Z, -_Z)])
    return [_outside_faces(sphere, ways_out @ cylinder.axes.T, ways_out @ centre - jnp.stack([radius, height]))]


def sphere_box(sphere: Geom, box: Geom) -> list[Contact]:
    centre = (sphere.pos - box.pos) @ box.axes
    ways_out = jnp.where(centre[:, None] > 0, box.axes.T, -box.axes.T)
    return [_outside_faces(sphere, ways_out, jnp.abs(centre) - box.size)]


def capsule_capsule(first: Geom, second: Geom) -> list[Contact]:
    """Returns one contact, at the place where the two axes come nearest."""
    across = jnp.cross(first.axes[:, 2], second.axes[:, 2])
    crossing = jnp.cross(second.pos - first.pos, second.axes[:, 2]) @ across / jnp.maximum(across @ across, _NOISE**2)
    on_second = _along(second, _nearest(second, _along(first, jnp.clip(crossing, -first.size[1], first.size[1])).pos))
    return [_between_centres(_along(first, _nearest(first, on_second.pos)), on_second)]


def are_parallel(first: Geom, second: Geom) -> jax.Array:
    across = jnp.cross(first.axes[:, 2], second.axes[:, 2])
    return across @ across < _PARALLEL**2


def parallel_capsules(first: Geom, second: Geom) -> list[Contact]:
    """Returns a contact at each end of the stretch along which two parallel capsules lie side by side."""
    on_second = [_along(second, _nearest(second, _along(first, side * first.size[1]).pos)) for side in (-1, 1)]
    return [_between_centres(_along(first, _nearest(first, sphere.pos)), sphere) for sphere in on_second]


def capsules_side_by_side(first: Geom, second: Geom) -> list[Contact]:
    """Returns the contacts of `parallel_capsules` where they apply, and otherwise that of `capsule_capsule`."""
    parallel, at_ends = are_parallel(first, second), parallel_capsules(first, second)
    (nearest,) = capsule_capsule(first, second)
    one = jax.tree.map(lambda if_parallel, otherwise: jnp.where(parallel, if_parallel, otherwise), at_ends[0], nearest)
    return [one, at_ends[1]._replace(dist=jnp.where(parallel, at_ends[1].dist, _FAR))]


def _signs(number: jax.Array | float) -> jax.Array:
    """Returns a corner's side along each axis, as ±1."""
    halves = jnp.floor(number / np.array([1, 2, 4], np.float32))
    return 2 * halves - 4 * jnp.floor(halves / 2) - 1


def _across(vector: jax.Array | np.ndarray, normal: jax.Array) -> jax.Array:
    """Returns the part of a vector at right angles to a unit normal. Cross products lose no digits to cancelling."""
    return jnp.cross(normal, jnp.cross(vector, normal))


def _direction(vector: jax.Array, otherwise: jax.Array | np.ndarray) -> jax.Array:
    length = jnp.linalg.norm(vector)
    return jnp.where(length < _NOISE, otherwise, vector / jnp.maximum(length, _NOISE))


def _nearest(capsule: Geom, point: jax.Array) -> jax.Array:
    """Returns how far along its axis a capsule comes nearest to a point."""
    return jnp.clip((point - capsule.pos) @ capsule.axes[:, 2], -capsule.size[1], capsule.size[1])


def _along(capsule: Geom, offset: jax.Array) -> Geom:
    """Returns the sphere that fills a capsule at an offset from its middle."""
    return capsule._replace(pos=capsule.pos + offset * capsule.axes[:, 2])


def _on_plane(plane: Geom, centre: jax.Array, radius: jax.Array | float = 0.0) -> Contact:
    normal = plane.axes[:, 2]
    dist = (centre - plane.pos) @ normal - radius
    return Contact(dist, centre - normal * (radius + dist / 2), frame(normal))


def _between_centres(first: Geom, second: Geom) -> Contact:
    """Returns the contact of two spheres. If their centres coincide, the normal is across the axes of both."""
    apart = second.pos - first.pos
    normal = _direction(apart, _direction(jnp.cross(first.axes[:, 2], second.axes[:, 2]), _X))
    dist = jnp.linalg.norm(apart) - first.size[0] - second.size[0]
    return Contact(dist, first.pos + normal * (first.size[0] + dist / 2), frame(normal))


def _outside_faces(sphere: Geom, ways_out: jax.Array, gaps: jax.Array) -> Contact:
    """Returns the contact of a sphere that is `gaps` outside faces at right angles. Inside, the nearest face wins."""
    beyond = jnp.maximum(gaps, 0)
    normal = -_direction(beyond @ ways_out, ways_out[gaps.argmax()])
    dist = jnp.linalg.norm(beyond) + jnp.minimum(gaps.max(), 0) - sphere.size[0]
    return Contact(dist, sphere.pos + normal * (sphere.size[0] + dist / 2), frame(normal))
