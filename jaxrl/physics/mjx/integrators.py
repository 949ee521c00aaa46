"""MuJoCo's Euler and implicitfast steps. Both solve (M + h D) a = f, where D is how forces fall as velocities grow."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics.mjx import private as mjx_private
from jaxrl.physics.mjx.private import mjx

_Disable = mujoco.mjtDisableBit


def step(source: mujoco.MjModel, model: Any, data: Any) -> Any:
    """Advances MJX's `data`, on which the forward dynamics have run. `model` is MJX's form of `source`."""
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
        for body in _lone_free_bodies(source) if implicit else ():
            own = slice(source.body_dofadr[body], source.body_dofadr[body] + 6)
            rigid = mass[own, own] - jnp.diag(model.dof_armature[own])
            turning = _gyroscopic_derivative(rigid, data.xmat[body], data.qvel[own][3:])
            qacc = qacc.at[own].set(_eliminate(matrix[own, own] + model.opt.timestep * turning, force[own]))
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


def _lone_free_bodies(model: mujoco.MjModel) -> list[int]:
    """Returns the free bodies with no joint below them, whose gyroscopic forces implicitfast treats implicitly."""
    free = model.jnt_bodyid[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
    return [int(body) for body in free if model.tree_dofnum[model.body_treeid[body]] == 6]


def _gyroscopic_derivative(mass: jax.Array, axes: jax.Array, spin: jax.Array) -> jax.Array:
    """Returns the derivative [6, 6] of a free body's bias force by its velocity. `spin` is in its own frame."""

    def bias(spin: jax.Array) -> jax.Array:
        momentum = mass[:, 3:] @ spin
        return jnp.concatenate([jnp.cross(axes @ spin, momentum[:3]), jnp.cross(spin, momentum[3:])])

    return jnp.pad(jax.jacfwd(bias)(spin), ((0, 0), (3, 0)))


def _eliminate(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Solves a small system that is not symmetric. It is near a positive definite one, so no rows are swapped."""
    rows = jnp.column_stack([matrix, vector])
    for index in range(len(vector)):
        pivot_row = rows[index] / rows[index, index]
        rows = (rows - rows[:, index, None] * pivot_row).at[index].set(pivot_row)
    return rows[:, -1]
