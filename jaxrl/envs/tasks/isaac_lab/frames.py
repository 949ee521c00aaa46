"""Quaternions, as (w, x, y, z), and the other geometry that these tasks share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.mujoco.toolkit import Data

UP = np.array([0, 0, 1], np.float32)


def product(a: Any, b: Any) -> jax.Array:
    return jnp.append(a[0] * b[0] - jnp.sum(a[1:] * b[1:]), a[0] * b[1:] + b[0] * a[1:] + jnp.cross(a[1:], b[1:]))


def inverse(quaternion: jax.Array) -> jax.Array:
    return quaternion * np.array([1, -1, -1, -1], np.float32)


def angle_between(a: jax.Array, b: jax.Array) -> jax.Array:
    quat = product(a, inverse(b))
    return 2 * jnp.arctan2(jnp.linalg.norm(quat[1:]), jnp.abs(quat[0]))


def random_rotation(key: jax.Array) -> jax.Array:
    """Draws a quaternion uniformly from all rotations."""
    draw = jax.random.normal(key, (4,), jnp.float32)
    return draw / jnp.linalg.norm(draw)


def velocities(data: Data, bodies: np.ndarray, root: int) -> tuple[jax.Array, jax.Array]:
    """Returns the bodies' own linear and angular velocities. MuJoCo gives those at their tree's centre of mass."""
    spin = data.cvel[bodies, :3]
    return data.cvel[bodies, 3:] + jnp.cross(spin, data.xpos[bodies] - data.subtree_com[root]), spin


def within_range(values: jax.Array, ranges: np.ndarray) -> jax.Array:
    """Scales each value so that its range [low, high] becomes ±1."""
    low, high = ranges.T.astype(np.float32)
    return (2 * values - low - high) / (high - low)
