"""One env step, composed from MJX's public stages. The `mjx` and `simd` back ends differ only in the solver."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import height_fields, mjx_private, runge_kutta, solver
from jaxrl.physics.base import Derived, PhysicsState, Stepped, UnsupportedModel, Variation, blank_derived
from jaxrl.physics.mjx_private import mjx

_INTEGRATORS = {
    int(mujoco.mjtIntegrator.mjINT_EULER): mjx.euler,
    int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST): mjx.implicit,
}
_PLANE_AND_CAPSULE = np.array([mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_CAPSULE], np.int32)


class Dynamics:
    """`Physics.step` and `Physics.derive`, as pure JAX functions."""

    def __init__(self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...], lean_solver: bool) -> None:
        self._runge_kutta = model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
        if model.opt.noslip_iterations:
            raise UnsupportedModel("the no-slip solver")
        if self._runge_kutta and model.na:
            raise UnsupportedModel("actuator dynamics with the RK4 integrator")
        model = copy.copy(model)
        # All of MuJoCo's solvers seek the same minimum, and MJX lacks PGS.
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        # Float32 cannot reach the default 1e-8, and under `vmap` MJX's line search always takes all its iterations.
        model.opt.tolerance = max(model.opt.tolerance, 1e-6)
        model.opt.ls_iterations = min(model.opt.ls_iterations, 10)
        if lean_solver:
            model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE  # The compiler finds the zeros itself.
        self._source, self._substeps, self._reads, self._lean_solver = model, substeps, reads, lean_solver
        try:
            with jax.enable_x64(False):
                self._model = mjx.put_model(model, impl="jax")
                self._blank = mjx.make_data(model, impl="jax")
        except NotImplementedError as error:
            raise UnsupportedModel(f"this model: MJX says {str(error).rstrip('.')!r}") from None
        self._pairs = mjx_private.fixed_pairs(model, self._model, self._blank) if model.nhfield else None

    def step(self, state: PhysicsState, ctrl: jax.Array, variation: Variation | None) -> Stepped:
        model = self._varied(variation)

        def accelerate(stage: PhysicsState) -> tuple[jax.Array, Derived]:
            data = self._forward(model, stage, ctrl)
            return data.qacc, self._read(model, data)

        def substep(carry: Stepped, _: None) -> tuple[Stepped, None]:
            if self._runge_kutta:
                return runge_kutta.step(self._source, accelerate, *carry), None
            before = self._forward(model, carry[0], ctrl)
            data = self._integrate(model, before)
            return (PhysicsState(data.qpos, data.qvel, data.act, before.qacc), self._read(model, before)), None

        with _precisely():
            return jax.lax.scan(substep, (state, blank_derived(self._source, self._reads)), length=self._substeps)[0]

    def derive(self, state: PhysicsState, variation: Variation | None) -> Derived:
        model, data = self._varied(variation), self._blank.replace(**state._asdict())
        with _precisely():
            for stage in (mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.transmission, mjx.fwd_velocity):
                data = stage(model, data)
            return self._read(model, mjx.fwd_actuation(model, data), contact_forces=False)

    def _integrate(self, model: Any, data: Any) -> Any:
        """For Euler's implicit damping MJX factorises from the root, which fills the whole matrix."""
        integrate, flags = _INTEGRATORS[self._source.opt.integrator], model.opt.disableflags
        if not self._lean_solver:
            # On a CPU, jaxlib's batched Cholesky holds a thread while it waits for others, so two at once can wait for
            # ever. This makes the integrator's follow the solver's.
            data = mjx_private.with_mass(data, mjx_private.field(data, "M") + 0 * data.qacc[0])
        elif integrate is mjx.euler and not flags & mjx.DisableBit.EULERDAMP:
            damped = mjx.full_m(model, data) + jnp.diag(model.opt.timestep * model.dof_damping)
            data = data.replace(qacc=solver.solve_from_leaves(damped, data.qfrc_smooth + data.qfrc_constraint))
            model = model.tree_replace({"opt.disableflags": flags | mjx.DisableBit.EULERDAMP})
        return integrate(model, data)

    def _varied(self, variation: Variation | None) -> Any:
        model = self._model
        if variation is None:
            return model
        return model.replace(
            body_mass=model.body_mass * variation.mass,
            body_inertia=model.body_inertia * variation.mass[:, None],
            geom_friction=model.geom_friction * variation.friction,
            pair_friction=model.pair_friction * variation.friction,
        )

    def _read(self, model: Any, data: Any, contact_forces: bool = True) -> Derived:
        if contact_forces and "cfrc_ext" in self._reads:
            data = mjx.rne_postconstraint(model, data)
        blank = blank_derived(self._source, self._reads)
        return {name: mjx_private.field(data, name).reshape(zeros.shape) for name, zeros in blank.items()}

    def _forward(self, model: Any, state: PhysicsState, ctrl: jax.Array) -> Any:
        data = self._blank.replace(**state._asdict(), ctrl=ctrl)
        # `mjx.fwd_position`, opened up for the contact frames, and then the rest of `mjx.forward` but the sensors.
        for stage in (
            *(mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.crb, mjx.tendon_armature, mjx.factor_m, mjx.collision),
            *(self._align_capsule_frames, self._touch_height_fields, mjx.make_constraint, mjx.transmission),
            *(mjx.fwd_velocity, mjx.fwd_actuation, mjx.fwd_acceleration),
        ):
            data = stage(model, data)
        rows = mjx_private.constraint_rows(data)
        if rows.target.size == 0:
            return data.replace(qacc=data.qacc_smooth)
        if not self._lean_solver:
            return mjx.solve(model, data)
        mass, losses = mjx.full_m(model, data), mjx_private.friction_losses(data)
        qacc = solver.solve(mass, data.qfrc_smooth, rows, data.qacc_warmstart, losses)
        data = mjx_private.with_row_forces(data, solver.forces(rows, losses, qacc))
        return data.replace(qacc=qacc, qfrc_constraint=mass @ qacc - data.qfrc_smooth)

    def _touch_height_fields(self, _: Any, data: Any) -> Any:
        if self._pairs is None:
            return data
        contacts = height_fields.corrected(self._source, self._pairs, data, mjx_private.contacts(data))
        return mjx_private.with_contacts(data, contacts)

    def _align_capsule_frames(self, _: Any, data: Any) -> Any:
        """Turns the friction pyramid of a capsule on a plane along the capsule, as C MuJoCo does.

        MJX turns it along the world's y for any capsule within 30° of upright, which changes the friction forces.
        """
        contacts = mjx_private.contacts(data)
        if contacts.dist.size == 0:
            return data
        kinds = jnp.asarray(self._source.geom_type, jnp.int32)[contacts.geom]
        on_plane = (kinds == _PLANE_AND_CAPSULE).all(axis=1)
        normal, axis = contacts.frame[:, 0], data.geom_xmat[contacts.geom[:, 1], :, 2]
        tangent = axis - normal * jnp.sum(normal * axis, axis=1, keepdims=True)
        length = jnp.linalg.norm(tangent, axis=1, keepdims=True)
        # For an exactly upright capsule C takes the world's x.
        tangent = jnp.where(length < 1e-15, jnp.array([1.0, 0.0, 0.0]), tangent / jnp.maximum(length, 1e-15))
        frame = jnp.stack([normal, tangent, jnp.cross(normal, tangent)], axis=1)
        frame = jnp.where(on_plane[:, None, None], frame, contacts.frame)
        return mjx_private.with_contacts(data, contacts.replace(frame=frame))


@contextlib.contextmanager
def _precisely() -> Iterator[None]:
    """By default, newer GPUs multiply matrices with a 10-bit mantissa."""
    with jax.default_matmul_precision("highest"), jax.enable_x64(False):
        yield
