"""The `mjx` back end: a step for accelerators, composed from MJX's public stages."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics.base import (
    BODY_FORCES,
    SUBTREE_MOTION,
    Derived,
    Given,
    Physics,
    PhysicsState,
    Stepped,
    blank_derived,
    declining,
)
from jaxrl.physics.mjx import integrators
from jaxrl.physics.mjx import model as mjx_model
from jaxrl.physics.mjx import private as mjx_private
from jaxrl.physics.mjx.collision import Collision
from jaxrl.physics.mjx.private import mjx

_NEED_THE_SOLVER = {"qacc", "qfrc_constraint", "sensordata", *BODY_FORCES}


class MjxPhysics(Physics):
    name = "mjx"

    def __init__(
        self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), given: tuple[str, ...] = ()
    ) -> None:
        super().__init__(model, substeps, reads, given)
        self._source = model = mjx_model.prepared(model, reads, self.varied)
        device = jax.local_devices()[0]  # MJX's default is the first device of all hosts, which only one can read.
        with _in_mjx():
            self._model = mjx.put_model(model, device, impl="jax")
            mjx_model.check_leaves(self._model, self.varied)
            self._collision = Collision(model, self._model)
            self._blank = mjx_private.make_data(model, device, self._collision.condims)
        # Under `jit`, training and evaluation share one trace, which takes seconds.
        self._jitted = jax.jit(self._traced, static_argnums=(0, 1))

    def _run(
        self, substeps: int, reads: tuple[str, ...], state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> Stepped:
        return self._jitted(substeps, reads, state, ctrl, given)

    def _traced(
        self, substeps: int, reads: tuple[str, ...], state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> Stepped:
        model = mjx_model.with_fields(self._source, self._model, {name: given[name] for name in self.varied})

        def at(state: PhysicsState, index: Any) -> Any:
            data = mjx_model.with_state(self._blank, state, ctrl, given)
            return data.replace(time=data.time + index * model.opt.timestep)

        def substep(carry: Stepped, index: jax.Array) -> tuple[Stepped, None]:
            def accelerate(stage: PhysicsState) -> tuple[jax.Array, Derived]:
                data = self._forward(model, at(stage, index))
                return data.qacc, self._read(model, data, reads)

            if self._source.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
                return integrators.runge_kutta(self._source, model.opt.timestep, accelerate, carry), None
            before = self._forward(model, at(carry[0], index))
            data = integrators.euler(self._source, model, before)
            return (PhysicsState(data.qpos, data.qvel, data.act, before.qacc), self._read(model, before, reads)), None

        with _in_mjx():
            if substeps:
                start = (state, blank_derived(self._source, reads))
                return jax.lax.scan(substep, start, jnp.arange(substeps, dtype=np.float32))[0]
            evaluate = self._forward if _NEED_THE_SOLVER & set(reads) else self._unconstrained
            return state, self._read(model, evaluate(model, at(state, 0)), reads)

    def _read(self, model: Any, data: Any, reads: tuple[str, ...]) -> Derived:
        if BODY_FORCES & set(reads):
            data = mjx.rne_postconstraint(model, data)
        if SUBTREE_MOTION & set(reads):
            data = mjx.subtree_vel(model, data)
        if "sensordata" in reads:
            for stage in (mjx.camlight, mjx.sensor_pos, mjx.sensor_vel, mjx.sensor_acc):
                data = stage(model, data)
        blank = blank_derived(self._source, reads)
        return {name: mjx_private.field(data, name).reshape(zeros.shape) for name, zeros in blank.items()}

    def _unconstrained(self, model: Any, data: Any) -> Any:
        """Runs the stages that need no constraints, which are traced in a fraction of the time."""
        for stage in (mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.transmission, mjx.fwd_velocity, mjx.fwd_actuation):
            data = stage(model, data)
        return data

    def _collide(self, model: Any, data: Any) -> Any:
        data = self._collision(model, data)
        if not (self._source.nmocap and len(self._collision.condims)):
            return data
        # MJX lets a mocap body touch the world. No joint can relieve that, and its cost would drown all the others.
        return mjx_private.without_contacts_among(data, self._source.body_treeid[self._source.geom_bodyid] < 0)

    def _forward(self, model: Any, data: Any) -> Any:
        # These are the stages of `mjx.forward`, with our own collisions and without the sensors.
        for stage in (
            *(mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.crb, mjx.tendon_armature, mjx.factor_m, self._collide),
            *(mjx.make_constraint, mjx.transmission, mjx.fwd_velocity, mjx.fwd_actuation, mjx.fwd_acceleration),
        ):
            data = stage(model, data)
        return mjx.solve(model, data) if mjx_private.has_constraints(data) else data.replace(qacc=data.qacc_smooth)


@contextlib.contextmanager
def _in_mjx() -> Iterator[None]:
    """Computes in full float32. By default, newer GPUs multiply matrices with a 10-bit mantissa."""
    with jax.default_matmul_precision("highest"), jax.enable_x64(False), declining("MJX", NotImplementedError):
        yield
