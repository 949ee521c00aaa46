"""The heights of a model's height fields, and the cells of one that lie under a geom."""

import math
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, clip, floor, to_int, where
from jaxrl.compiler.memory import Table
from jaxrl.physics.simd.collision.colliders.choices import all_of, any_of
from jaxrl.physics.simd.collision.colliders.terrain.prisms import Prism

_LEAST_BLOCK = 4


class _Layout(NamedTuple):
    """A field's counts of cells along x and y, and where its heights and its ceilings start in their tables."""

    columns: Scalar
    rows: Scalar
    first_height: Scalar
    block: Scalar
    block_columns: Scalar
    first_ceiling: Scalar


class Fields:
    """The tables for some height fields, whose geoms are no wider than about `width`."""

    def __init__(self, model: mujoco.MjModel, fields: set[int], width: float) -> None:
        heights: list[np.ndarray] = []
        ceilings: list[np.ndarray] = []
        layouts = {}
        for field in sorted(fields):
            data, size = model.hfield(field).data, model.hfield_size[field]
            cells = np.array(data.shape[::-1]) - 1
            block = max(math.ceil(width / min(2 * size[:2] / cells)) + 1, _LEAST_BLOCK)
            ceiling = _ceilings(data, block)
            layouts[field] = [*cells, sum(map(len, heights)), block, ceiling.shape[1], sum(map(len, ceilings))]
            heights.append(data.ravel())
            ceilings.append(ceiling.ravel())
        every = [field if field in fields else min(fields) for field in range(model.nhfield)]
        self.layouts, self.sizes = Table(np.array([layouts[field] for field in every])), Table(model.hfield_size[every])
        self.heights, self.ceilings = Table(np.concatenate(heights)), Table(np.concatenate(ceilings))


def _ceilings(data: np.ndarray, block: int) -> np.ndarray:
    """Returns, for each square of `block` cells a side, the greatest height in it and the next along each axis."""
    for _ in range(2):
        data = np.array([data[start : start + 2 * block + 1].max(axis=0) for start in range(0, len(data), block)]).T
    return data


class Window:
    """The cells of a field under a geom with this `centre` and these half extents, both along the field's axes.

    Places are relative to that centre, which keeps their digits far from the field's own. A cell or a point of the grid
    is given by its column and row, as floats that count from the window's first.
    """

    def __init__(self, fields: Fields, field: Scalar, centre: Array, extents: Array) -> None:
        self._fields, self._layout, self._level = fields, _Layout(*fields.layouts[field]), centre[2]
        size, cells = fields.sizes[field], array(self._layout[:2])
        self._scale, self.cell = size[2], 2 * size[:2] / cells
        self._low = floor((centre[:2] - extents[:2] + size[:2]) / self.cell)
        high = floor((centre[:2] + extents[:2] + size[:2]) / self.cell)
        self._origin = (self._low - cells * 0.5) * self.cell - centre[:2]
        self._lowest = centre[2] - extents[2]
        self.shape = high - self._low + 1
        """How many columns and rows of cells it has."""
        self.clearance = self._lowest + size[3]
        """How far the geom is above the field's underside."""
        self.off_field = any_of((high[axis] < 0) | (self._low[axis] >= cells[axis]) for axis in range(2))
        self.at_rim = any_of((self._low[axis] < 1) | (high[axis] > cells[axis] - 2) for axis in range(2))

    def clears_ground(self) -> Scalar:
        """Returns a mask of lanes in which the geom is surely above all of the window. It takes one look-up."""
        layout, block = self._layout, self._layout.block
        first = floor((clip(self._low, 0.0, array(layout[:2])) + 0.5) / block)
        covered = all_of(self._low[axis] + self.shape[axis] <= (first[axis] + 2) * block for axis in range(2))
        index = layout.first_ceiling + to_int(first[1]) * layout.block_columns + to_int(first[0])
        highest = where(covered, self._fields.ceilings[index], 1.0)
        return self._lowest > highest * self._scale

    def point(self, place: Array) -> Array:
        return array([*(self._origin + place * self.cell), self._height(place) * self._scale - self._level])

    def prism(self, cell: Array, second: Scalar) -> Prism:
        """Returns one of a cell's two prisms. The first lies to the left of the diagonal from its first corner."""
        places = array(
            [cell + where(second, 0.0, array([0.0, 1.0])), cell + where(second, array([1.0, 0.0]), 0.0), cell + 1]
        )
        heights = [self._height(place) for place in places]

        def way(start: int, place: Array, height: Scalar) -> Array:
            # The data are subtracted before they are scaled, so that slopes have no more error than in C.
            return array([*((place - places[start]) * self.cell), (height - heights[start]) * self._scale])

        def to_neighbour(edge: int) -> Array:
            place = places[edge] + places[edge - 2] - places[edge - 1]
            return way(edge, place, self._height(place))

        first = array([*(self._origin + places[0] * self.cell), heights[0] * self._scale - self._level])
        edges = array([way(edge, places[edge - 2], heights[edge - 2]) for edge in range(3)])
        return Prism(array([first, first + edges[0], first - edges[2]]), edges, to_neighbour)

    def _height(self, place: Array) -> Scalar:
        column, row = to_int(self._low + place)
        return self._fields.heights[self._layout.first_height + row * (self._layout.columns + 1) + column]
