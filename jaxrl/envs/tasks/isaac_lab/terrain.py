"""Rough ground: a grid of square tiles, with a kind in each column along y, and harder from row to row along x."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

LEVELS, TILE, CELL = 10, 8.0, 0.05
KINDS = ("stairs", "stairs", "pit", "pit", "boxes", "boxes", "noise", "noise", "hill", "hollow")
"""A robot starts in the middle of its tile: on top of `stairs` and `hill`, at the bottom of `pit` and `hollow`."""
_BORDER = 4.0
HALF_WIDTH = LEVELS * TILE / 2 + _BORDER
_CELLS = round(TILE / CELL)


@functools.cache
def generate(seed: int) -> np.ndarray:
    """Generates the heights [y, x] in metres, on a grid with steps of CELL from −HALF_WIDTH to HALF_WIDTH."""
    rng, border = np.random.default_rng(seed), round(_BORDER / CELL)
    tiles = [[_tile(rng, kind, (level + rng.random()) / LEVELS) for level in range(LEVELS)] for kind in KINDS]
    return np.pad(np.block(tiles), (border, border + 1)).astype(np.float32)


def centre(level: Any, column: Any) -> jax.Array:
    return (jnp.array([level, column], jnp.float32) + 0.5 - LEVELS / 2) * TILE


def height(heights: np.ndarray, points: jax.Array) -> jax.Array:
    """Returns the ground's height under points [..., 2 or 3]. As in MuJoCo, each cell is two triangles."""
    place = jnp.clip((points[..., :2] + HALF_WIDTH) / CELL, 0, len(heights) - 1.001)
    (x, y), (dx, dy) = jnp.moveaxis(place.astype(jnp.int32), -1, 0), jnp.moveaxis(place % 1, -1, 0)
    grid = jnp.asarray(heights)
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
