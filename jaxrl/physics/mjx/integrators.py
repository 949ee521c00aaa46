"""Advances a state by one time step. The rules that `simd` has too are in `physics/integrators.py`.

MJX's own Runge-Kutta step calls MJX's collisions, and traces the dynamics four times.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import integrators as rules
from jaxrl.physics.base import Derived, PhysicsState, Stepped
from jaxrl.physics.mjx import private as mjx_private
from jaxrl.physics.mjx.private import mjx

_Disable = mujoco.mjtDisableBit


def runge_kutta(
    source: mujoco.MjModel,
    dt: jax.Array,
    accelerate: Callable[[PhysicsState], tuple[jax.Array, Derived]],
    start: Stepped,
) -> Stepped:
    """Takes one step of a model without activations. `accelerate` gives qacc and the derived fields.

    As in C, the sensors are those of the first stage, qacc is the mean, and the other fields are those of the last.
    """

    def rates(state: PhysicsState, stage: rules.Stage, earlier: Derived) -> tuple[jax.Array, jax.Array, Derived]:
        qacc, derived = accelerate(state)
        if "sensordata" in derived:
            derived["sensordata"] = jnp.where(stage.is_first, derived["sensordata"], earlier["sensordata"])
        if "qacc" in derived:
            derived["qacc"] = stage.earlier + qacc * stage.weight
        return qacc, jnp.zeros(0), derived

    state, _, derived = rules.runge_kutta(_ALGEBRA, source, dt, start[0], rates, start[1])
    return state, derived


def euler(source: mujoco.MjModel, model: Any, data: Any) -> Any:
    """Takes the step of Euler or implicitfast, which solve (M + h D) a = f. D is how forces fall as velocities grow.

    `model` is MJX's form of `source`, and the forward dynamics have run on MJX's `data`.
    """
    implicit = source.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    damping = jnp.diag(model.dof_damping * (not source.opt.disableflags & _Disable.mjDSBL_DAMPER))
    if implicit and source.nu and not source.opt.disableflags & _Disable.mjDSBL_ACTUATION:
        moment = mjx_private.field(data, "actuator_moment")
        damping += moment.T * _actuator_damping(source, model, data) @ moment
    if implicit and source.ntendon and not source.opt.disableflags & _Disable.mjDSBL_DAMPER:
        jacobian = mjx_private.field(data, "ten_J")
        damping += jacobian.T * model.tendon_damping @ jacobian
    explicit = source.opt.disableflags & (int(_Disable.mjDSBL_EULERDAMP) | int(_Disable.mjDSBL_DAMPER))
    if implicit or (source.dof_damping.any() and not explicit):
        mass, force = mjx.full_m(model, data), data.qfrc_smooth + data.qfrc_constraint
        matrix = mass + model.opt.timestep * damping
        # On a CPU, jaxlib's batched Cholesky holds a thread while it waits for others, so two at once can wait for
        # ever. The zero makes this one wait for the solver's.
        qacc = _solve_from_leaves(matrix + 0 * data.qacc[0], force)
        for body, own in rules.lone_free_bodies(source) if implicit else ():
            rigid = mass[own, own] - jnp.diag(model.dof_armature[own])
            gyroscopic = rules.gyroscopic_derivative(_ALGEBRA, rigid, data.xmat[body], data.qvel[own][3:])
            whole = matrix[own, own] + model.opt.timestep * gyroscopic
            qacc = qacc.at[own].set(rules.eliminate(_ALGEBRA, whole, force[own]))
        data = data.replace(qacc=qacc)
    without_damping = model.opt.disableflags | mjx.DisableBit.EULERDAMP
    return mjx.euler(model.tree_replace({"opt.disableflags": without_damping}), data)


def _solve_from_leaves(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Solves by Cholesky from the last joint to the first, in which order a tree's factor gains no new entries."""
    factor = jax.lax.linalg.cholesky(matrix[::-1, ::-1].T, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), vector[::-1])[::-1]


def _actuator_damping(source: mujoco.MjModel, model: Any, data: Any) -> jax.Array:
    """Returns how much each actuator's force falls with its speed, which is zero while it is at a force limit."""
    drive = data.ctrl
    if not source.opt.disableflags & _Disable.mjDSBL_CLAMPCTRL:
        drive = jnp.where(source.actuator_ctrllimited, jnp.clip(drive, *model.actuator_ctrlrange.T), drive)
    if source.na:
        drive = jnp.where(source.actuator_actadr >= 0, data.act[source.actuator_actadr], drive)
    gain = model.actuator_gainprm[:, 2] * (source.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_AFFINE))
    bias = model.actuator_biasprm[:, 2] * (source.actuator_biastype == int(mujoco.mjtBias.mjBIAS_AFFINE))
    saturated = source.actuator_forcelimited & _at_limit(data.actuator_force, model.actuator_forcerange)
    on_joint = np.isin(
        source.actuator_trntype, [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]
    )
    joints = np.where(on_joint, source.actuator_trnid[:, 0], 0)
    totals = data.qfrc_actuator[source.jnt_dofadr[joints]]
    saturated |= on_joint & source.jnt_actfrclimited[joints] & _at_limit(totals, model.jnt_actfrcrange[joints])
    return jnp.where(saturated, 0, -(bias + gain * drive))


def _at_limit(forces: jax.Array, ranges: jax.Array) -> jax.Array:
    return (forces <= ranges[:, 0]) | (forces >= ranges[:, 1])


def _summed(body: Callable[..., Any], rows: np.ndarray, start: jax.Array, carry: Any) -> tuple[jax.Array, Any]:
    def one(number: jax.Array, state: Any) -> Any:
        term, carry = body(number, jnp.asarray(rows)[number], *state)
        return state[0] + term, carry

    return jax.lax.fori_loop(0, len(rows), one, (start, carry))


_ALGEBRA = rules.Algebra(jnp, jnp.cross, mjx_private.rotated, _summed)
