"""Arithmetic with quaternions, which are (w, x, y, z). No matrix is multiplied, which a GPU does coarsely."""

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
    return to_world(inverse(quaternion), vector)


def yaw(quaternion: jax.Array) -> jax.Array:
    """Returns the heading of a body's x axis, in radians from the world's."""
    ahead = to_world(quaternion, np.array([1, 0, 0], np.float32))
    return jnp.arctan2(ahead[1], ahead[0])


def about_z(angle: jax.Array) -> jax.Array:
    """Returns the quaternion of a rotation about the vertical."""
    return jnp.array([jnp.cos(angle / 2), 0, 0, jnp.sin(angle / 2)])


def compose(first: jax.Array, second: jax.Array) -> jax.Array:
    """Returns the product of quaternions: the orientation `second` in the frame `first`. Leading axes broadcast."""
    w, x, y, z = (first[..., index] for index in range(4))
    a, b, c, d = (second[..., index] for index in range(4))
    parts = w * a - x * b - y * c - z * d, w * b + x * a + y * d - z * c, w * c - x * d + y * a + z * b
    return jnp.stack([*parts, w * d + x * c - y * b + z * a], axis=-1)


def inverse(quaternion: jax.Array) -> jax.Array:
    """Returns the rotations that undo these."""
    return quaternion * np.array([1, -1, -1, -1], np.float32)


def from_rotation_vector(vector: jax.Array) -> jax.Array:
    """Returns the quaternions of turns about these vectors, by their lengths in radians."""
    angle = jnp.sqrt(jnp.square(vector).sum(axis=-1, keepdims=True) + 1e-30)
    return jnp.concatenate([jnp.cos(angle / 2), jnp.sin(angle / 2) / angle * vector], axis=-1)


def rotation_vector(quaternion: jax.Array) -> jax.Array:
    """Returns each rotation's axis times its angle, the shorter way round."""
    w, axis = quaternion[..., :1], quaternion[..., 1:]
    sine = jnp.sqrt(jnp.square(axis).sum(axis=-1, keepdims=True) + 1e-30)
    return jnp.where(w < 0, -2, 2) * jnp.arctan2(sine, abs(w)) / sine * axis
