"""How far convex shapes reach in a direction, along their own axes."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, maximum, minimum, to_int, where
from jaxrl.compiler.memory import Table
from jaxrl.physics.simd.algebra import norm
from jaxrl.physics.simd.collision.colliders.choices import greatest, pick, rolled, signed
from jaxrl.physics.simd.collision.colliders.meeting import Geom

_CELLS = 24
"""Directions are sorted by the cell of a cube's face that they point at. A face has this many along each side."""


class Extreme(NamedTuple):
    """A point of a shape that is about the farthest along a unit direction, and how much farther the shape may go."""

    point: Array
    excess: Scalar = 0.0


Support = Callable[[Geom, Array], Extreme]


def support(model: mujoco.MjModel, shape: str, geoms: list[int]) -> Support:
    if shape == "mesh":
        return _Meshes(model, {int(mesh) for mesh in model.geom_dataid[geoms]})
    return {"sphere": _sphere, "capsule": _capsule, "ellipsoid": _ellipsoid, "cylinder": _cylinder, "box": _box}[shape]


def _sphere(geom: Geom, direction: Array) -> Extreme:
    return Extreme(direction * 0.0, geom.size[0])


def _capsule(geom: Geom, direction: Array) -> Extreme:
    return Extreme(array([0.0, 0.0, *signed(geom.size[1:2], direction[2:])]), geom.size[0])


def _ellipsoid(geom: Geom, direction: Array) -> Extreme:
    return Extreme(direction * geom.size * geom.size / norm(direction * geom.size))


def _cylinder(geom: Geom, direction: Array) -> Extreme:
    rim = direction[:2] * (geom.size[0] / maximum(norm(direction[:2]), 1e-15))
    return Extreme(array([*rim, *signed(geom.size[1:2], direction[2:])]))


def _box(geom: Geom, direction: Array) -> Extreme:
    return Extreme(signed(geom.size, direction))


class _Meshes:
    """Looks the answer up in a table of directions, so that its cost does not grow with a mesh."""

    def __init__(self, model: mujoco.MjModel, meshes: set[int]) -> None:
        starts = np.zeros(model.nmesh, int)
        starts[sorted(meshes)] = np.arange(len(meshes)) * 6 * _CELLS**2
        self._starts = Table(starts)
        self._extremes = Table(np.concatenate([_extremes(_hull(model, mesh)) for mesh in sorted(meshes)]))

    def __call__(self, geom: Geom, direction: Array) -> Extreme:
        axis = greatest(abs(direction))
        *across, along = rolled(axis, direction)
        face = pick(axis, [0, 2, 4]) + where(along < 0, 1, 0)
        row, column = (to_int(minimum((part / abs(along) + 1) * (_CELLS / 2), _CELLS - 1.0)) for part in across)
        *point, excess = self._extremes[self._starts[geom.data] + (face * _CELLS + row) * _CELLS + column]
        return Extreme(array(point), excess * abs(along))


def _hull(model: mujoco.MjModel, mesh: int) -> np.ndarray:
    """Returns the vertices among which C looks for a mesh's farthest."""
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    if model.mesh_hullvertadr[mesh] < 0:
        return vertices
    count, _, *graph = model.mesh_graph[model.mesh_graphadr[mesh] :][: 2 + 2 * len(vertices)].tolist()
    return vertices[graph[count : 2 * count]]


def _extremes(vertices: np.ndarray) -> np.ndarray:
    """Returns for each cell the farthest vertex toward its middle, and the most by which another is ever farther.

    That excess is a convex function of the place on the cube's face, so it is greatest at one of the cell's corners.
    """
    lines = np.linspace(-1, 1, _CELLS + 1, dtype=np.float32)

    def directions(places: np.ndarray) -> np.ndarray:
        rows, columns = np.meshgrid(places, places, indexing="ij")
        on_top = [np.stack([rows, columns, np.full_like(rows, side)], axis=-1) for side in (1, -1)]
        return np.array([np.roll(face, axis + 1, axis=-1) for axis in range(3) for face in on_top])

    corners, middles = directions(lines), directions((lines[1:] + lines[:-1]) / 2)
    reaches = np.array([[(row @ vertices.T).max(axis=1) for row in face] for face in corners])
    points = np.array([[vertices[(row @ vertices.T).argmax(axis=1)] for row in face] for face in middles])
    shifts = [np.s_[:, row : row + _CELLS, column : column + _CELLS] for row in (0, 1) for column in (0, 1)]
    excess = np.max([reaches[shift] - (corners[shift] * points).sum(axis=-1) for shift in shifts], axis=0)
    return np.concatenate([points, excess[..., None]], axis=-1).reshape(-1, 4)
