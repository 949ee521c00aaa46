"""The `mujoco` back end: C MuJoCo's thread pool, called from the compiled step."""

import copy
import functools
import math
from typing import Any

import jax
import mujoco
import numpy as np
from mujoco import batch

from jaxrl.physics import models
from jaxrl.physics.base import Derived, Physics, PhysicsState, Stepped, Variation, blank_derived, without_gradient


class MujocoPhysics(Physics):
    name = "mujoco"

    def __init__(self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), varied: bool = False) -> None:
        super().__init__(copy.copy(model), substeps, reads, varied)
        # By default a state that blows up is silently replaced by the reference pose.
        self.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
        self._batches: dict[tuple[int, bool], batch.Batch] = {}
        self._scratch = mujoco.MjData(self.model)

    def _step(self, state: PhysicsState, ctrl: jax.Array, variation: Variation | None) -> Stepped:
        return self._call(state, ctrl, variation, stepping=True)

    def _derive(self, state: PhysicsState, variation: Variation | None) -> Derived:
        return self._call(state, np.zeros(self.model.nu, np.float32), variation, stepping=False)[1]

    def _call(self, state: PhysicsState, ctrl: Any, variation: Variation | None, stepping: bool) -> Stepped:
        def call(state: PhysicsState, ctrl: jax.Array, variation: Variation | None) -> Any:
            shapes = jax.eval_shape(lambda: (state, blank_derived(self.model, self.reads)))
            on_host = functools.partial(self._on_host, stepping)
            return jax.pure_callback(on_host, shapes, state, ctrl, variation, vmap_method="broadcast_all")

        return without_gradient(self.name, call)(state, ctrl, variation)

    def _on_host(self, stepping: bool, state: PhysicsState, ctrl: jax.Array, variation: Variation | None) -> Any:
        axes, count = ctrl.shape[:-1], math.prod(ctrl.shape[:-1])
        inputs = {
            name: np.asarray(value).reshape(count, value.shape[-1])
            for name, value in {**state._asdict(), "ctrl": ctrl}.items()
        }
        # Callbacks from several devices or threads can overlap, which a `Batch` forbids. This also keeps them apart.
        with models.quietly(), np.errstate(over="ignore"):
            contact_forces = stepping and "cfrc_ext" in self.reads
            if (count, stepping) not in self._batches:
                self._batches[count, stepping] = batch.Batch(self.model, count, persistent=contact_forces)
            sims = self._batches[count, stepping]
            fields = {name: sims.bind(name) for name in (*inputs, *self.reads)}
            for name, value in inputs.items():
                fields[name][:] = value
            if variation is not None:
                self._vary(sims, *(np.asarray(factor).reshape(count, -1) for factor in variation))
            # MuJoCo takes a NaN control for zero, and leaves a simulation that fails where it was.
            failed = ~np.isfinite(np.concatenate(list(inputs.values()), axis=1)).all(axis=1)
            try:
                sims.step(nstep=self.substeps) if stepping else sims.forward()
            except batch.SimulationError as error:
                failed[error.ids] = True
            outputs = {name: value.astype(np.float32) for name, value in fields.items()}
            if "cfrc_ext" in outputs:
                outputs["cfrc_ext"][:] = [self._contact_forces(sims, i) for i in range(count)] if stepping else 0
        for name, value in outputs.items():
            value[failed] = np.nan
            outputs[name] = value.reshape(axes + value.shape[1:])
        return PhysicsState._make(outputs[name] for name in state._fields), {name: outputs[name] for name in self.reads}

    def _vary(self, sims: batch.Batch, mass: np.ndarray, friction: np.ndarray) -> None:
        model = self.model
        totals = model.body_mass * mass
        sims.expand("body_mass")[:] = totals
        sims.expand("body_inertia")[:] = model.body_inertia * mass[..., None]
        for body in range(model.nbody - 1, 0, -1):
            totals[:, model.body_parentid[body]] += totals[:, body]
        sims.expand("body_subtreemass")[:] = totals
        # For a body that moves alone, MuJoCo takes the mass matrix from here.
        sims.expand("dof_M0")[:] = model.dof_armature + (model.dof_M0 - model.dof_armature) * mass[:, model.dof_bodyid]
        for name in ("geom_friction", "pair_friction"):
            if getattr(model, name).size:
                sims.expand(name)[:] = getattr(model, name) * friction[..., None]

    def _contact_forces(self, sims: batch.Batch, index: int) -> np.ndarray:
        """`mj_step` leaves them out."""
        mujoco.mj_rnePostConstraint(self.model, sims.get_data(index, self._scratch))
        return self._scratch.cfrc_ext.copy()
