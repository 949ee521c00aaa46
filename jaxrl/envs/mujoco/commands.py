"""What the tasks share in which a robot follows a command: its speed forward and to the left, and its rate of turning.

Such a task keeps the command in its note "command", where `jaxrl play`, `jaxrl view` and a controller put theirs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.mujoco.rotations import about_z, to_body, yaw
from jaxrl.envs.mujoco.task_data import Data, Notes
from jaxrl.envs.mujoco.terms import Term
from jaxrl.envs.mujoco.terrain import Terrain

NOTE = "command"


def velocity(read: Callable[[Data], Any]) -> Term:
    return Term("velocity", 3, read, mirror=[1, -1, 1], noise=0.1)


def gyro(read: Callable[[Data], Any]) -> Term:
    return Term("gyro", 3, read, mirror=[-1, 1, -1], noise=0.2)


def gravity(read: Callable[[Data], Any]) -> Term:
    return Term("gravity", 3, read, mirror=[1, -1, 1], noise=0.05)


def command() -> Term:
    return Term(NOTE, 3, lambda data: data.notes[NOTE], mirror=[1, -1, -1])


def clock(phase: jax.Array) -> jax.Array:
    """Returns the sine and the cosine of a phase that goes from 0 to 1 in a stride."""
    angle = 2 * np.pi * phase
    return jnp.array([jnp.sin(angle), jnp.cos(angle)])


def planar_velocity(orientation: jax.Array, velocity: jax.Array) -> jax.Array:
    """Returns a base's speeds forward and to its left, from its velocity in the world."""
    return to_body(about_z(yaw(orientation)), velocity)[:2]


def next_tile(keys: Sequence[jax.Array], terrain: Terrain, first_levels: int, earned: jax.Array | None) -> Notes:
    """Takes two keys, and returns a new episode's `level`, its `spot` on a tile of that level, and a `drift` of 0.

    An env that has `earned` no level yet gets one of the first. One that is past the top gets any.
    """
    levels = first_levels if earned is None else terrain.levels
    level, column = jax.random.randint(keys[0], (2,), 0, np.array([levels, terrain.columns]))
    if earned is not None:
        level = jnp.where(earned == levels, level, jnp.maximum(earned, 0))
    spot = terrain.stretch * jax.random.uniform(keys[1], (2,), jnp.float32, -3, 3)
    return {"level": level, "spot": terrain.centre(level, column) + spot, "drift": jnp.zeros(())}
