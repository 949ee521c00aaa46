"""One env step, composed from MJX's public stages. The `mjx` and `simd` back ends differ only in the solver."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import jax
import mujoco

from jaxrl.physics import integrators, mjx_private, runge_kutta, solver
from jaxrl.physics.base import Derived, PhysicsState, Stepped, UnsupportedModel, Variation, blank_derived
from jaxrl.physics.collision import Collision
from jaxrl.physics.mjx_private import mjx


class Dynamics:
    """Implements `Physics.step` and `Physics.derive` as pure JAX functions."""

    def __init__(self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...], lean_solver: bool) -> None:
        self._runge_kutta = model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
        model = copy.copy(model)
        model.opt.enableflags = 0  # Those that `support` lets through only add diagnostics.
        # All of MuJoCo's solvers seek the same minimum, and MJX lacks PGS.
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        # Float32 cannot reach the default 1e-8, and under `vmap` MJX's line search always takes all its iterations.
        model.opt.tolerance = max(model.opt.tolerance, 1e-6)
        model.opt.ls_iterations = min(model.opt.ls_iterations, 10)
        if lean_solver:
            model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE  # The compiler finds the zeros itself.
        self._source, self._substeps, self._reads, self._lean_solver = model, substeps, reads, lean_solver
        device = jax.local_devices()[0]  # MJX's default is the first device of all hosts, which only one can read.
        with _precisely(), _declining():
            self._model = mjx.put_model(model, device, impl="jax")
            self._collision = Collision(model, self._model)
            self._blank = mjx_private.make_data(model, device, self._collision.condims)

    def step(self, state: PhysicsState, ctrl: jax.Array, variation: Variation | None) -> Stepped:
        model = self._varied(variation)

        def accelerate(stage: PhysicsState) -> tuple[jax.Array, Derived]:
            data = self._forward(model, stage, ctrl)
            return data.qacc, self._read(model, data)

        def substep(carry: Stepped, _: None) -> tuple[Stepped, None]:
            if self._runge_kutta:
                return runge_kutta.step(self._source, accelerate, *carry), None
            before = self._forward(model, carry[0], ctrl)
            data = integrators.step(self._source, model, before, in_order=not self._lean_solver)
            return (PhysicsState(data.qpos, data.qvel, data.act, before.qacc), self._read(model, before)), None

        with _precisely(), _declining():
            return jax.lax.scan(substep, (state, blank_derived(self._source, self._reads)), length=self._substeps)[0]

    def derive(self, state: PhysicsState, variation: Variation | None) -> Derived:
        model, data = self._varied(variation), self._data(state)
        with _precisely():
            for stage in (mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.transmission, mjx.fwd_velocity):
                data = stage(model, data)
            return self._read(model, mjx.fwd_actuation(model, data), contact_forces=False)

    def _data(self, state: PhysicsState) -> Any:
        return self._blank.replace(qpos=state.qpos, qvel=state.qvel, act=state.act, qacc_warmstart=state.qacc_warmstart)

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
        data = self._data(state).replace(ctrl=ctrl)
        # These are the stages of `mjx.forward`, with our own collisions and without the sensors.
        for stage in (
            *(mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.crb, mjx.tendon_armature, mjx.factor_m, self._collision),
            *(mjx.make_constraint, mjx.transmission, mjx.fwd_velocity, mjx.fwd_actuation, mjx.fwd_acceleration),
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


@contextlib.contextmanager
def _declining() -> Iterator[None]:
    """Turns MJX's refusal of a model, which may come when it loads or when it traces, into UnsupportedModel."""
    try:
        yield
    except NotImplementedError as error:
        raise UnsupportedModel(f"this model: MJX says {str(error).rstrip('.')!r}") from None


@contextlib.contextmanager
def _precisely() -> Iterator[None]:
    """Computes in full float32. By default, newer GPUs multiply matrices with a 10-bit mantissa."""
    with jax.default_matmul_precision("highest"), jax.enable_x64(False):
        yield
