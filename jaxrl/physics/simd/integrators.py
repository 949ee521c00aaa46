"""Advances a state by one time step, with MuJoCo's Euler, implicitfast or fourth-order Runge-Kutta integrator.

The rules that `mjx` has too are in `physics/integrators.py`.
"""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from jaxrl.compiler.control import count
from jaxrl.compiler.graph import FLOAT
from jaxrl.compiler.lanes import Array, array, maximum, where, zeros
from jaxrl.compiler.memory import Table, Variable
from jaxrl.physics import integrators as rules
from jaxrl.physics.integrators import Stage
from jaxrl.physics.simd.algebra import TINY, cross, norm, quat_about, quat_product, unit
from jaxrl.physics.simd.doubts import Cause
from jaxrl.physics.simd.evaluation import Evaluation, times
from jaxrl.physics.simd.forces import actuation
from jaxrl.physics.simd.parameters import Data, Parameters
from jaxrl.physics.simd.solver.newton import Solver

Evaluate = Callable[[Data, Stage], Evaluation]


def step(m: Parameters, data: Data, evaluate: Evaluate) -> Data:
    if m.source.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        return _runge_kutta(m, data, evaluate)
    now = evaluate(data, Stage())
    qvel = data.qvel + _damped(now) * m.opt.timestep
    qpos = rules.moved(_ALGEBRA, m.source, data.qpos, qvel * m.opt.timestep)
    act = actuation.next_act(m, data.act, now.forces.act_dot, now.forces.actuation.length)
    return data._replace(qpos=qpos, qvel=qvel, act=act, qacc_warmstart=now.qacc)


def _damped(now: Evaluation) -> Array:
    """Solves (M + h D) a = M qacc, where D is how forces fall as velocities grow.

    It solves for the difference from qacc, which is small and needs no constraint's force.
    """
    m, dt = now.m, now.m.opt.timestep
    damping = {dofs: entry * dt for dofs, entry in now.forces.damping.items()}
    extra = {dofs: now.forces.inertia.get(dofs, 0.0) + damping.get(dofs, 0.0) for dofs in now.forces.inertia | damping}
    lost, change = times(damping, now.qacc), zeros(m.nv)
    if damping:
        change = Solver(now.pose, now.inertias, extra, []).unconstrained(lost)
    if m.source.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        for _, own in rules.lone_free_bodies(m.source):
            dofs = range(m.nv)[own]
            axes = array([now.pose.dofs[dof].axis for dof in dofs])
            mass = axes @ now.inertias[dofs[-1]].matrix() @ axes.T
            gyroscopic = rules.gyroscopic_derivative(_ALGEBRA, mass, axes[3:, :3].T, now.data.qvel[own][3:]) * dt
            added = array([[extra.get((max(i, j), min(i, j)), 0.0) for j in dofs] for i in dofs])
            change[own] = rules.eliminate(_ALGEBRA, mass + added + gyroscopic, lost[own] + gyroscopic @ now.qacc[own])
    return now.qacc - change


def _runge_kutta(m: Parameters, data: Data, evaluate: Evaluate) -> Data:
    def rates(state: Data, stage: Stage, first_length: Array) -> tuple[Array, Array, Array]:
        now = evaluate(state, stage)
        for _, velocity in rules.rotations(m.source):
            now.doubts.note(Cause.SPIN, stage.move[velocity] @ stage.move[velocity] > 1)
        return now.qacc, now.forces.act_dot, where(stage.is_first, now.forces.actuation.length, first_length)

    after, act_dot, length = rules.runge_kutta(_ALGEBRA, m.source, m.opt.timestep, data, rates, zeros(m.nactuator))
    return after._replace(act=actuation.next_act(m, data.act, act_dot, length))


def _rotated(quat: Array, rotation: Array) -> Array:
    angle = maximum(norm(rotation), TINY)
    return quat_product(unit(quat), quat_about(rotation / angle, angle))


def _summed(body: Callable[..., Any], rows: np.ndarray, start: Array, carry: tuple[Array, ...]) -> tuple[Array, Any]:
    table, total, variables = Table(rows), Variable(start, FLOAT), [Variable(first, FLOAT) for first in carry]
    for number in count(len(rows)):
        term, results = body(number, table[number], total.value, [variable.value for variable in variables])
        for variable, result in zip(variables, results, strict=True):
            variable.value = result
        total.value += term
    return total.value, [variable.value for variable in variables]


_ALGEBRA = rules.Algebra(np, cross, _rotated, _summed)
