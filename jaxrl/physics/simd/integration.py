"""Advances a state by one time step, with MuJoCo's Euler, implicitfast or fourth-order Runge-Kutta integrator."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.compiler.control import count
from jaxrl.compiler.lanes import Array, Scalar, array, maximum, where, zeros
from jaxrl.compiler.memory import Table, Variable
from jaxrl.physics.simd import algebra
from jaxrl.physics.simd.algebra import TINY, cross
from jaxrl.physics.simd.doubts import Cause, Doubts
from jaxrl.physics.simd.evaluation import Evaluation, times
from jaxrl.physics.simd.forces import actuation
from jaxrl.physics.simd.kinematics import BALL, FREE
from jaxrl.physics.simd.parameters import Data, Parameters
from jaxrl.physics.simd.solver.newton import Solver


class Stage(NamedTuple):
    """One run of the forward dynamics in a step. After the last, the step's qacc is `earlier + weight × qacc`."""

    is_first: Scalar = True
    is_last: Scalar = True
    earlier: Array = 0.0
    weight: Scalar = 1.0


Evaluate = Callable[[Data, Stage], Evaluation]


def step(m: Parameters, data: Data, evaluate: Evaluate) -> Data:
    if m.source.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        return _runge_kutta(m, data, evaluate)
    now = evaluate(data, Stage())
    qvel = data.qvel + _damped(now) * m.opt.timestep
    qpos = _moved(m, data.qpos, qvel * m.opt.timestep)
    act = actuation.next_act(m, data.act, now.forces.act_dot, now.forces.actuation.length)
    return data._replace(qpos=qpos, qvel=qvel, act=act, qacc_warmstart=now.qacc)


def _damped(now: Evaluation) -> Array:
    """Solves (M + h D) a = M qacc, where D is how forces fall as velocities grow.

    It solves for the difference from qacc, which is small and needs no constraint's force.
    """
    m, damping = now.m, {dofs: entry * now.m.opt.timestep for dofs, entry in now.forces.damping.items()}
    extra = {dofs: now.forces.inertia.get(dofs, 0.0) + damping.get(dofs, 0.0) for dofs in now.forces.inertia | damping}
    lost, change = times(damping, now.qacc), zeros(m.nv)
    if damping:
        change = Solver(now.pose, now.inertias, extra, []).unconstrained(lost)
    if m.source.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        # A free body with no joint below it also has its gyroscopic forces treated implicitly.
        for first in m.jnt_dofadr[m.jnt_type == FREE]:
            if m.tree_dofnum[m.dof_treeid[first]] == 6:
                own = list(range(first, first + 6))
                axes = array([now.pose.dofs[dof].axis for dof in own])
                mass = axes @ now.inertias[own[-1]].matrix() @ axes.T
                turning = _gyroscopic_derivative(mass, axes[3:, :3].T, now.data.qvel[own[3:]]) * m.opt.timestep
                added = array([[extra.get((max(i, j), min(i, j)), 0.0) for j in own] for i in own])
                change[own] = _eliminate(mass + added + turning, lost[own] + turning @ now.qacc[own])
    return now.qacc - change


def _gyroscopic_derivative(mass: Array, axes: Array, spin: Array) -> Array:
    """Returns the derivative [6, 6] of a free body's bias force by its velocity. `spin` is in its own frame."""

    def bias(turn: Array, other: Array) -> Array:
        momentum = mass[:, 3:] @ other
        return array([*cross(axes @ turn, momentum[:3]), *cross(turn, momentum[3:])])

    return array([*zeros(3, 6), *(bias(axis, spin) + bias(spin, axis) for axis in algebra.IDENTITY)]).T


def _eliminate(matrix: Array, vector: Array) -> Array:
    """Solves a small system that is not symmetric. It is near a positive definite one, so no rows are swapped."""
    rows = np.column_stack([matrix, vector])
    for index in range(len(vector)):
        pivot_row = rows[index] / rows[index, index]
        rows = rows - np.outer(rows[:, index], pivot_row)
        rows[index] = pivot_row
    return rows[:, -1]


def _runge_kutta(m: Parameters, data: Data, evaluate: Evaluate) -> Data:
    """Takes the four stages in a loop, so that the dynamics are compiled once."""
    tableau, dt = Table([[0.0, 1 / 6], [0.5, 1 / 3], [0.5, 1 / 3], [1.0, 1 / 6]]), m.opt.timestep
    parts = [m.nv, 2 * m.nv]
    rates, mean = Variable(array([*zeros(m.nv), *data.qacc_warmstart, *zeros(m.na)])), Variable(zeros(2 * m.nv + m.na))
    first_length = Variable(zeros(m.nactuator))
    for stage in count(4):
        (reach, weight), before = tableau[stage], rates.value
        move, speeding, activating = np.split(before * (reach * dt), parts)
        qpos, qvel, guess = _moved(m, data.qpos, move), data.qvel + speeding, np.split(before, parts)[1]
        now = evaluate(
            data._replace(qpos=qpos, qvel=qvel, act=data.act + activating, qacc_warmstart=guess),
            Stage(stage == 0, stage == 3, np.split(mean.value, parts)[1], weight),
        )
        rates.value = after = array([*_rate_of_move(m, move, qvel, now.doubts), *now.qacc, *now.forces.act_dot])
        mean.value += after * weight
        first_length.value = where(stage == 0, now.forces.actuation.length, first_length.value)
    rate, qacc, act_dot = np.split(mean.value, parts)
    qpos, act = _moved(m, data.qpos, rate * dt), actuation.next_act(m, data.act, act_dot, first_length.value)
    return data._replace(qpos=qpos, qvel=data.qvel + qacc * dt, act=act, qacc_warmstart=np.split(rates.value, parts)[1])


def _rotations(m: Parameters) -> Iterator[tuple[int, int]]:
    """Yields where each quaternion starts in qpos, and where its angular velocity starts in qvel."""
    for kind, position, velocity in zip(m.jnt_type, m.jnt_qposadr, m.jnt_dofadr, strict=True):
        if kind in (FREE, BALL):
            skip = 3 if kind == FREE else 0
            yield position + skip, velocity + skip


def _moved(m: Parameters, qpos: Array, move: Array) -> Array:
    """Returns qpos [nq] after `move` [nv], which for a quaternion is a rotation vector in the body's frame."""
    parts, position_done, velocity_done = [], 0, 0
    for position, velocity in _rotations(m):
        rotation = move[velocity : velocity + 3]
        angle = maximum(algebra.norm(rotation), TINY)
        turned = algebra.quat_product(
            algebra.unit(qpos[position : position + 4]), algebra.quat_about(rotation / angle, angle)
        )
        parts += [qpos[position_done:position] + move[velocity_done:velocity], turned]
        position_done, velocity_done = position + 4, velocity + 3
    return np.concatenate([*parts, qpos[position_done:] + move[velocity_done:]])


def _rate_of_move(m: Parameters, move: Array, qvel: Array, doubts: Doubts) -> Array:
    """Returns how fast `move` grows. For a rotation that is not the angular velocity, but Bortz's equation of it."""
    rate = qvel.copy()
    for _, start in _rotations(m):
        rotation, spin = move[start : start + 3], qvel[start : start + 3]
        square, twist = rotation @ rotation, cross(rotation, spin)
        doubts.note(Cause.SPIN, square > 1)
        # The series of (1 − (x/2) cot(x/2)) / x², good to float32 for up to a radian in one step.
        factor = 1 / 12 + square * (1 / 720 + square * (1 / 30240 + square / 1209600))
        rate[start : start + 3] += twist * 0.5 + cross(rotation, twist) * factor
    return rate
