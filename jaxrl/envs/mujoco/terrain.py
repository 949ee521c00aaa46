"""Rough ground: a grid of square tiles, with a kind in each column along y, and harder from row to row along x."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.envs.mujoco import rotations

LEVELS, TILE, CELL = 10, 8.0, 0.05
KINDS = ("stairs", "stairs", "pit", "pit", "boxes", "boxes", "noise", "noise", "hill", "hollow")
"""A robot starts in the middle of its tile: on top of `stairs` and `hill`, at the bottom of `pit` and `hollow`."""
_BORDER = 4.0
HALF_WIDTH = LEVELS * TILE / 2 + _BORDER
_CELLS = round(TILE / CELL)


@dataclasses.dataclass(frozen=True)
class Terrain:
    """Rough ground: tiles of 8 m with stairs, boxes, noise or slopes, in 10 columns of one kind and 10 levels.

    Attributes:
        seed: Fixes the generated ground.
        scale: A factor on all heights. At 1, stairs rise by 5 cm at the first level and by 23 cm at the last.
        stretch: A factor on all lengths along the ground.
    """

    seed: int = 0
    scale: float = 1.0
    stretch: float = 1.0

    levels: ClassVar[int] = LEVELS
    columns: ClassVar[int] = len(KINDS)
    tile_width: ClassVar[float] = TILE

    def replace_floor(self, spec: mujoco.MjSpec, name: str = "floor") -> mujoco.MjSpec:
        """Makes the geom of this name the terrain, with the friction and the pairs that it had. Returns the spec."""
        heights, floor = generate(self.seed), spec.geom(name)
        if floor is None:
            raise ConfigError(f'the model has no geom named "{name}" to turn into terrain: call add_floor first')
        size = [self.stretch * HALF_WIDTH, self.stretch * HALF_WIDTH, self.scale * np.ptp(heights), 1]
        spec.add_hfield(name="terrain", size=size, nrow=len(heights), ncol=len(heights), userdata=heights.ravel())
        floor.type, floor.hfieldname = mujoco.mjtGeom.mjGEOM_HFIELD, "terrain"
        floor.pos = [0, 0, self.scale * heights.min()]
        return spec

    def centre(self, level: Any, column: Any) -> jax.Array:
        """Returns the x and y of the middle of a tile."""
        return (jnp.array([level, column], jnp.float32) + 0.5 - LEVELS / 2) * (TILE * self.stretch)

    def height(self, points: jax.Array) -> jax.Array:
        """Returns the height of the ground under points [..., 2 or 3] in the world."""
        return self.scale * _height_at(generate(self.seed), points[..., 0], points[..., 1], self.stretch)

    def scan(self, qpos: jax.Array, points: np.ndarray) -> jax.Array:
        """Returns the height of the ground at points [..., 2], which are ahead and to the left of a free robot."""
        yaw, ahead, left = rotations.yaw(qpos[3:7]), points[..., 0], points[..., 1]
        cos, sin = jnp.cos(yaw), jnp.sin(yaw)
        x, y = qpos[0] + cos * ahead - sin * left, qpos[1] + sin * ahead + cos * left
        return self.scale * _height_at(generate(self.seed), x, y, self.stretch)

    def is_near_edge(self, qpos: jax.Array) -> jax.Array:
        """Returns whether a free robot is within a metre, times `stretch`, of the end of the ground."""
        return jnp.abs(qpos[:2]).max() > self.stretch * (HALF_WIDTH - 1)


@functools.cache
def generate(seed: int) -> np.ndarray:
    """Generates the heights [y, x] in metres, on a grid with steps of CELL from −HALF_WIDTH to HALF_WIDTH."""
    rng, border = np.random.default_rng(seed), round(_BORDER / CELL)
    tiles = [[_tile(rng, kind, (level + rng.random()) / LEVELS) for level in range(LEVELS)] for kind in KINDS]
    return np.pad(np.block(tiles), (border, border + 1)).astype(np.float32)


def _height_at(heights: np.ndarray, world_x: jax.Array, world_y: jax.Array, stretch: float = 1.0) -> jax.Array:
    """As in MuJoCo, each cell is two triangles. The coordinates stay apart, as XLA is slow on a short last axis."""

    def cell_and_rest(coordinate: jax.Array) -> tuple[jax.Array, jax.Array]:
        place = jnp.clip((coordinate + HALF_WIDTH * stretch) / (CELL * stretch), 0, len(heights) - 1.001)
        return place.astype(jnp.int32), place - jnp.floor(place)

    (x, dx), (y, dy), grid = cell_and_rest(world_x), cell_and_rest(world_y), jnp.asarray(heights)
    near, between, far = grid[y, x], grid[y + (dy > dx), x + (dy <= dx)], grid[y + 1, x + 1]
    return near + jnp.maximum(dx, dy) * (between - near) + jnp.minimum(dx, dy) * (far - between)


def _tile(rng: np.random.Generator, kind: str, difficulty: float) -> np.ndarray:
    to_edge = np.minimum(np.arange(_CELLS), _CELLS - np.arange(_CELLS)) * CELL
    inward = np.minimum.outer(to_edge, to_edge)

    def squares(width: float, low: float, high: float) -> np.ndarray:
        index = np.arange(_CELLS) // round(width / CELL)
        return rng.uniform(low, high, (index[-1] + 1,) * 2)[np.ix_(index, index)] * (inward >= 0.25)

    if kind in ("stairs", "pit"):  # Treads of 0.3 m, between a level rim of 1 m and a platform 3 m wide.
        rise = (0.05 + 0.18 * difficulty) * np.clip(np.floor((inward - 1) / 0.3 + 1.001), 0, 6)
        return rise if kind == "stairs" else -rise
    if kind in ("hill", "hollow"):
        rise = 0.4 * difficulty * np.clip(inward - 0.25, 0, 2.75)
        return rise if kind == "hill" else -rise
    if kind == "boxes":
        return squares(0.45, -1, 1) * (0.05 + 0.15 * difficulty) * (inward < 3)
    return squares(0.1, 0, 0.02 + 0.08 * difficulty)
