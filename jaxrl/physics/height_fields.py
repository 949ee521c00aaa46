"""Contacts of spheres with height fields: one at the nearest point, and one on each other face that a sphere rests on.

MJX gives one for each triangle that the sphere cuts, even in one plane, which makes the ground harder near their edges.
C MuJoCo has ours, and sometimes more where a sphere touches an edge.
"""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

_KINDS = np.array([mujoco.mjtGeom.mjGEOM_HFIELD, mujoco.mjtGeom.mjGEOM_SPHERE], np.int32)
_CONTACTS = 4
"""That MJX keeps room for, one after another."""
_TRIANGLES = np.array([[[0, 0], [1, 0], [1, 1]], [[0, 0], [1, 1], [0, 1]]])
"""The corners of a cell's two, anticlockwise."""


def corrected(model: mujoco.MjModel, pairs: np.ndarray, data: Any, contacts: Any) -> Any:
    """`pairs` [contacts, 2] has each contact's geoms."""
    ours = (model.geom_type[pairs] == _KINDS).all(axis=1)
    places = [np.flatnonzero(~ours)]
    parts = [[field[places[0]] for field in (contacts.dist, contacts.pos, contacts.frame)]]
    for ground in np.unique(pairs[ours, 0]):
        places.append(np.flatnonzero(ours & (pairs[:, 0] == ground)))
        spheres = pairs[places[-1][::_CONTACTS], 1]
        origin, axes, radii = (
            data.geom_xpos[ground],
            data.geom_xmat[ground],
            np.array(model.geom_size[spheres, 0], np.float32),
        )
        field, centres = model.hfield(model.geom_dataid[ground]), data.geom_xpos[spheres]
        gap, normal = jax.vmap(functools.partial(_nearest, field, radii.max()))((centres - origin) @ axes)
        normal, dist = normal @ axes.T, gap - radii[:, None]
        pos = centres[:, None] - normal * (radii[:, None] + dist / 2)[..., None]
        parts.append([dist.ravel(), pos.reshape(-1, 3), jax.vmap(_frame)(normal.reshape(-1, 3))])
    order = np.argsort(np.concatenate(places))
    dist, pos, frame = (jnp.concatenate(pieces)[order] for pieces in zip(*parts, strict=True))
    return contacts.replace(dist=dist, pos=pos, frame=frame)


def _nearest(field: Any, radius: float, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each contact, the point's distance from the ground, negative under it, and the way out."""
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


def _frame(normal: jax.Array) -> jax.Array:
    """MuJoCo's: the first tangent lies toward y, unless the normal is near that."""
    toward = jnp.where(jnp.abs(normal[1]) < 0.5, np.array([0, 1, 0], np.float32), np.array([0, 0, 1], np.float32))
    tangent = toward - normal * (normal @ toward)
    tangent /= jnp.linalg.norm(tangent)
    return jnp.stack([normal, tangent, jnp.cross(normal, tangent)])
