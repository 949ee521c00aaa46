"""Rotates vectors between frames. Quaternions are (w, x, y, z). No matrix is multiplied, which a GPU does coarsely."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def to_world(quaternion: jax.Array, vector: Any) -> jax.Array:
    """Rotates vectors from a body's frame into the world's. The leading axes of both arguments broadcast."""
    twice = 2 * jnp.cross(quaternion[..., 1:], vector)
    return vector + quaternion[..., :1] * twice + jnp.cross(quaternion[..., 1:], twice)


def to_body(quaternion: jax.Array, vector: Any) -> jax.Array:
    """Rotates vectors from the world's frame into a body's."""
    return to_world(quaternion * np.array([1, -1, -1, -1], np.float32), vector)


def yaw(quaternion: jax.Array) -> jax.Array:
    """Returns the heading of a body's x axis, in radians from the world's."""
    ahead = to_world(quaternion, np.array([1, 0, 0], np.float32))
    return jnp.arctan2(ahead[1], ahead[0])


def about_z(angle: jax.Array) -> jax.Array:
    """Returns the quaternion of a rotation about the vertical."""
    return jnp.array([jnp.cos(angle / 2), 0, 0, jnp.sin(angle / 2)])
