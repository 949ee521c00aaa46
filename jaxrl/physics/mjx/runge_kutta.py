"""MuJoCo's fourth-order Runge-Kutta step. MJX's calls its own solver, and traces the dynamics four times."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics.base import Derived, PhysicsState

_REACH = np.array([0, 1 / 2, 1 / 2, 1], np.float32)
_WEIGHT = np.array([1 / 6, 1 / 3, 1 / 3, 1 / 6], np.float32)


def step(
    model: mujoco.MjModel,
    dt: jax.Array,
    accelerate: Callable[[PhysicsState], tuple[jax.Array, Derived]],
    state: PhysicsState,
    derived: Derived,
) -> tuple[PhysicsState, Derived]:
    """Takes one step. `accelerate` gives qacc and the derived fields.

    As in C, the sensors are those of the first stage, qacc is the mean, and the other fields are those of the last.
    """

    def stage(carry: Any, tableau: Any) -> tuple[Any, None]:
        (rate, qacc, mean_rate, mean_qacc, earlier), (reach, weight) = carry, tableau
        move = dt * reach * rate
        qvel = state.qvel + dt * reach * qacc
        qacc, derived = accelerate(PhysicsState(_moved(model, state.qpos, move), qvel, state.act, qacc))
        if "sensordata" in derived:
            derived["sensordata"] = jnp.where(reach == 0, derived["sensordata"], earlier["sensordata"])
        rate = _rate_of_move(model, move, qvel)
        return (rate, qacc, mean_rate + weight * rate, mean_qacc + weight * qacc, derived), None

    zeros = jnp.zeros_like(state.qvel)
    start = (zeros, state.qacc_warmstart, zeros, zeros, derived)
    (_, qacc, rate, mean_qacc, derived), _ = jax.lax.scan(stage, start, (_REACH, _WEIGHT))
    if "qacc" in derived:
        derived["qacc"] = mean_qacc
    return PhysicsState(_moved(model, state.qpos, dt * rate), state.qvel + dt * mean_qacc, state.act, qacc), derived


def _rotations(model: mujoco.MjModel) -> Iterator[tuple[int, int]]:
    """Yields where each quaternion starts in qpos, and where its angular velocity starts in qvel."""
    skips = {int(mujoco.mjtJoint.mjJNT_FREE): 3, int(mujoco.mjtJoint.mjJNT_BALL): 0}
    for kind, position, velocity in zip(model.jnt_type, model.jnt_qposadr, model.jnt_dofadr, strict=True):
        if kind in skips:
            yield int(position) + skips[kind], int(velocity) + skips[kind]


def _moved(model: mujoco.MjModel, qpos: jax.Array, move: jax.Array) -> jax.Array:
    """Returns qpos [nq] after `move` [nv], which for a quaternion is a rotation vector in the body's frame."""
    parts, position_done, velocity_done = [], 0, 0
    for position, velocity in _rotations(model):
        parts.append(qpos[position_done:position] + move[velocity_done:velocity])
        parts.append(_rotated(qpos[position : position + 4], move[velocity : velocity + 3]))
        position_done, velocity_done = position + 4, velocity + 3
    return jnp.concatenate([*parts, qpos[position_done:] + move[velocity_done:]])


def _rotated(quaternion: jax.Array, rotation: jax.Array) -> jax.Array:
    angle = jnp.maximum(jnp.linalg.norm(rotation), 1e-12)
    w, v = quaternion[0], quaternion[1:]
    turn_w, turn_v = jnp.cos(angle / 2), rotation * (jnp.sin(angle / 2) / angle)
    product = jnp.append(w * turn_w - v @ turn_v, w * turn_v + turn_w * v + jnp.cross(v, turn_v))
    return product / jnp.linalg.norm(product)


def _rate_of_move(model: mujoco.MjModel, move: jax.Array, qvel: jax.Array) -> jax.Array:
    """Returns how fast `move` grows. For a rotation that is not the angular velocity, but Bortz's equation of it."""
    for _, start in _rotations(model):
        rotation, spin = move[start : start + 3], qvel[start : start + 3]
        square, twist = rotation @ rotation, jnp.cross(rotation, spin)
        # The series of (1 − (x/2) cot(x/2)) / x², good to float32 for up to a radian in one step.
        factor = 1 / 12 + square * (1 / 720 + square * (1 / 30240 + square / 1209600))
        qvel = qvel.at[start : start + 3].add(twist / 2 + factor * jnp.cross(rotation, twist))
    return qvel
