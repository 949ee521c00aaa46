"""Contacts of spheres with height fields: one at the nearest point, and one on each other face that a sphere rests on.

MJX gives one for each triangle that the sphere cuts, even in one plane, which makes the ground harder near their edges.
C MuJoCo has ours, and sometimes more where a sphere touches an edge.
"""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.physics.colliders import Contact, Geom, frame

_CONTACTS = 4
_TRIANGLES = np.array([[[0, 0], [1, 0], [1, 1]], [[0, 0], [1, 1], [0, 1]]])
"""The corners of the two triangles in a cell, anticlockwise."""


def with_sphere(field: Any, largest_radius: float, ground: Geom, sphere: Geom) -> list[Contact]:
    """Returns a sphere's contacts with the height field `field`. No sphere may be larger than `largest_radius`."""
    gaps, normals = _nearest(field, largest_radius, (sphere.pos - ground.pos) @ ground.axes)
    radius = sphere.size[0]
    return [
        Contact(gap - radius, sphere.pos - normal * (radius + gap) / 2, frame(normal))
        for gap, normal in zip(gaps, normals @ ground.axes.T, strict=True)
    ]


def _nearest(field: Any, radius: float, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns, for each contact, the point's distance from the ground (negative under it) and the normal there."""
    last, half = np.array(field.data.shape[::-1]) - 1, np.array(field.size[:2], np.float32)
    cell = np.array(2 * half / last, np.float32)
    cells = np.array(list(itertools.product(*(range(math.ceil(2 * radius / side) + 1) for side in cell))))
    start = jnp.floor((point[:2] - radius + half) / cell).astype(jnp.int32)
    index = (jnp.clip(start + cells, 0, last - 1)[:, None, None] + _TRIANGLES).reshape(-1, 3, 2)
    heights = jnp.asarray(field.data)[index[..., 1], index[..., 0]] * np.array(field.size[2], np.float32)
    corners = jnp.concatenate([index * cell - half, heights[..., None]], axis=-1) - point
    edges = jnp.roll(corners, -1, axis=1) - corners
    normals = jnp.cross(edges[:, 0], edges[:, 1])
    normals /= jnp.linalg.norm(normals, axis=1, keepdims=True)
    above, turns = -jnp.sum(corners[:, 0] * normals, axis=1), jnp.cross(corners, edges)
    along = jnp.clip(-jnp.sum(corners * edges, axis=-1) / jnp.sum(edges * edges, axis=-1), 0, 1)
    from_edges = -(corners + along[..., None] * edges).reshape(-1, 3)
    to_edges, on_face = (
        jnp.linalg.norm(from_edges, axis=1),
        (jnp.sum(turns * normals[:, None], axis=-1) >= 0).all(axis=1),
    )
    sign = jnp.where(((turns[..., 2] >= 0).all(axis=1) & (above < 0)).any(), -1, 1)
    far = 1 + 2 * radius
    gaps = jnp.concatenate([jnp.where(on_face, jnp.abs(above), far), to_edges])
    ways = jnp.concatenate([normals, sign * from_edges / jnp.maximum(to_edges, 1e-12)[:, None]])
    found, faces = [(sign * gaps.min(), ways[gaps.argmin()])], jnp.where(on_face & (above > 0), above, far)
    for _ in range(_CONTACTS - 1):
        faces = jnp.where(jnp.linalg.norm(normals - found[-1][1], axis=1) < 1e-2, far, faces)
        found.append((faces.min(), normals[faces.argmin()]))
    return jnp.array([gap for gap, _ in found]), jnp.array([way for _, way in found])
