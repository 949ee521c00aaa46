"""The rules of MuJoCo's integrators that `simd` and `mjx` share: Runge-Kutta, and the gyroscopic term of implicitfast.

Each is written once, for the arrays of either back end. The back ends have their own ways to solve for the implicit
damping of Euler and implicitfast: see `simd/integrators.py` and `mjx/integrators.py`.

A *move* [nv] is a change of position. For a quaternion it is a rotation vector in the body's frame.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

Array = Any

_FREE, _BALL = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)
_TABLEAU = np.array([[0, 1 / 6], [1 / 2, 1 / 3], [1 / 2, 1 / 3], [1, 1 / 6]])
"""For each stage of Runge-Kutta: how far into the step it is evaluated, and its weight in the mean."""


class Algebra(NamedTuple):
    """What the rules need of a back end, beside the operators of its arrays."""

    xp: Any
    """`numpy` or `jax.numpy`, to join and split arrays."""
    cross: Callable[[Array, Array], Array]
    rotated: Callable[[Array, Array], Array]
    """Takes a quaternion and a rotation vector, and returns the unit quaternion after that rotation."""
    summed: Callable[[Callable[..., Any], np.ndarray, Array, Any], tuple[Array, Any]]
    """`summed(body, table, total, carry)` loops over the table, compiling `body` once, and returns the last two.

    For each row, `body(number, row, total, carry)` gives a term to add to the total, and the next carry.
    """


class Stage(NamedTuple):
    """One run of the forward dynamics in a step. After the last, the step's qacc is `earlier + weight × qacc`."""

    is_first: Any = True
    is_last: Any = True
    earlier: Array = 0.0
    weight: Any = 1.0
    move: Array = None
    """Under Runge-Kutta, how far its position is from the step's start."""


def runge_kutta(
    algebra: Algebra, model: mujoco.MjModel, dt: Any, start: Any, evaluate: Callable[..., Any], kept: Any
) -> tuple[Any, Array, Any]:
    """Takes a step of the fourth order. `start` is a named tuple with `qpos`, `qvel`, `act` and `qacc_warmstart`.

    `evaluate(state, stage, kept)` returns qacc, act_dot, and what it wants to have `kept` after that stage. The result
    is the next state, in which `act` is still to be advanced, the mean of act_dot, and what the last stage kept.
    """
    xp, parts = algebra.xp, [model.nv, 2 * model.nv]

    def stage(number: Any, row: Array, mean: Array, carry: Any) -> tuple[Array, Any]:
        (reach, weight), (rates, kept) = row, carry
        move, speeding, activating = xp.split(rates * (reach * dt), parts)
        qpos, qvel, guess = moved(algebra, model, start.qpos, move), start.qvel + speeding, xp.split(rates, parts)[1]
        state = start._replace(qpos=qpos, qvel=qvel, act=start.act + activating, qacc_warmstart=guess)
        now = Stage(number == 0, number == len(_TABLEAU) - 1, xp.split(mean, parts)[1], weight, move)
        qacc, act_dot, kept = evaluate(state, now, kept)
        rates = xp.concatenate([_rate_of_move(algebra, model, move, qvel), qacc, act_dot])
        return rates * weight, (rates, kept)

    first = xp.concatenate([xp.zeros(model.nv), start.qacc_warmstart, xp.zeros(model.na)])
    mean, (rates, kept) = algebra.summed(stage, _TABLEAU, xp.zeros(len(first)), (first, kept))
    (rate, qacc, act_dot), last_qacc = xp.split(mean, parts), xp.split(rates, parts)[1]
    qpos = moved(algebra, model, start.qpos, rate * dt)
    return start._replace(qpos=qpos, qvel=start.qvel + qacc * dt, qacc_warmstart=last_qacc), act_dot, kept


def rotations(model: mujoco.MjModel) -> Iterator[tuple[slice, slice]]:
    """Yields where each quaternion is in qpos, and where its angular velocity is in qvel."""
    for kind, position, velocity in np.column_stack([model.jnt_type, model.jnt_qposadr, model.jnt_dofadr]).tolist():
        if kind in (_FREE, _BALL):
            skip = 3 if kind == _FREE else 0
            yield slice(position + skip, position + skip + 4), slice(velocity + skip, velocity + skip + 3)


def moved(algebra: Algebra, model: mujoco.MjModel, qpos: Array, move: Array) -> Array:
    """Returns qpos [nq] after a move."""
    parts, position_done, velocity_done = [], 0, 0
    for position, velocity in rotations(model):
        rotated = algebra.rotated(qpos[position], move[velocity])
        parts += [qpos[position_done : position.start] + move[velocity_done : velocity.start], rotated]
        position_done, velocity_done = position.stop, velocity.stop
    return algebra.xp.concatenate([*parts, qpos[position_done:] + move[velocity_done:]])


def _rate_of_move(algebra: Algebra, model: mujoco.MjModel, move: Array, qvel: Array) -> Array:
    """Returns how fast a move grows. For a rotation that is not the angular velocity, but Bortz's equation of it."""
    parts, done = [], 0
    for _, velocity in rotations(model):
        rotation, spin = move[velocity], qvel[velocity]
        square, twist = rotation @ rotation, algebra.cross(rotation, spin)
        # The series of (1 − (x/2) cot(x/2)) / x², good to float32 for up to a radian in one step.
        factor = 1 / 12 + square * (1 / 720 + square * (1 / 30240 + square / 1209600))
        parts += [qvel[done : velocity.start], spin + (twist * 0.5 + algebra.cross(rotation, twist) * factor)]
        done = velocity.stop
    return algebra.xp.concatenate([*parts, qvel[done:]])


def lone_free_bodies(model: mujoco.MjModel) -> Iterator[tuple[int, slice]]:
    """Yields each free body with no joint below it, and its dofs. implicitfast has their gyroscopic forces implicit."""
    for body in model.jnt_bodyid[model.jnt_type == _FREE].tolist():
        if model.tree_dofnum[model.body_treeid[body]] == 6:
            yield body, slice(model.body_dofadr[body], model.body_dofadr[body] + 6)


def gyroscopic_derivative(algebra: Algebra, mass: Array, axes: Array, spin: Array) -> Array:
    """Returns the derivative [6, 6] of a free body's bias force by its velocity. `spin` is in its own frame."""

    def bias(one: Array, other: Array) -> Array:
        momentum = mass[:, 3:] @ other
        return algebra.xp.concatenate([algebra.cross(axes @ one, momentum[:3]), algebra.cross(one, momentum[3:])])

    return algebra.xp.stack([*np.zeros((3, 6)), *(bias(axis, spin) + bias(spin, axis) for axis in np.eye(3))]).T


def eliminate(algebra: Algebra, matrix: Array, vector: Array) -> Array:
    """Solves a small system that is not symmetric. It is near a positive definite one, so no rows are swapped."""
    xp, rows = algebra.xp, algebra.xp.column_stack([matrix, vector])
    for index, is_pivot in enumerate(np.eye(len(vector), dtype=bool)):
        pivot_row = rows[index] / rows[index, index]
        rows = xp.where(is_pivot[:, None], pivot_row, rows - xp.outer(rows[:, index], pivot_row))
    return rows[:, -1]
