"""Quaternions, as (w, x, y, z), and the other geometry that these tasks share."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.mujoco.toolkit import compose, inverse, rotation_vector

UP = np.array([0, 0, 1], np.float32)


def angle_between(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.square(rotation_vector(compose(a, inverse(b)))).sum())


def random_rotation(key: jax.Array) -> jax.Array:
    """Draws a quaternion uniformly from all rotations."""
    draw = jax.random.normal(key, (4,), jnp.float32)
    return draw / jnp.linalg.norm(draw)


def within_range(values: jax.Array, ranges: np.ndarray) -> jax.Array:
    """Scales each value so that its range [low, high] becomes ±1."""
    low, high = ranges.T.astype(np.float32)
    return (2 * values - low - high) / (high - low)
