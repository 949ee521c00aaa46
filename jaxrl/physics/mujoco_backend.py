"""The `mujoco` back end: C MuJoCo's thread pool, called from the compiled step."""

import copy
import functools
import math
import os
import warnings
from typing import Any

import jax
import mujoco
import numpy as np
from mujoco import batch

from jaxrl.physics import models
from jaxrl.physics.base import (
    Derived,
    Physics,
    PhysicsState,
    Stepped,
    Variation,
    blank_derived,
    first_engine_state,
    varied_fields,
    without_gradient,
)

_ENGINE_FIELDS = ("time", "history", "userdata", "plugin_state", "plastic")
"""The parts of `ENGINE_STATE`, in the order in which `mj_getState` gives them."""


class MujocoPhysics(Physics):
    """Every call sets the whole state of each simulation, so none of it outlives a reset or misses a checkpoint."""

    name = "mujoco"

    def __init__(self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), varied: bool = False) -> None:
        super().__init__(copy.copy(model), substeps, reads, varied)
        # By default a state that blows up is silently replaced by the reference pose.
        self.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
        if self.model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP:
            warnings.warn("the model's `sleep` flag is turned off: which bodies sleep cannot be saved", stacklevel=1)
            self.model.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        self._first_engine_state = first_engine_state(self.model)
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
            if value is not None
        }
        carried: Any = inputs.pop("engine", None)
        engine = self._first_engine_state[None] if carried is None else carried.copy().view(np.float64)
        # Callbacks from several devices or threads can overlap, which a `Batch` forbids. This also keeps them apart.
        with models.quietly(), np.errstate(over="ignore"):
            sims = self._batch(count, stepping)
            fields = {name: sims.bind(name) for name in (*inputs, *self.reads)}
            for name, value in inputs.items():
                fields[name][:] = value
            engine_parts = [sims.bind(name).reshape(count, -1) for name in _ENGINE_FIELDS]
            ends = np.cumsum([part.shape[1] for part in engine_parts])
            for part, value in zip(engine_parts, np.split(engine, ends[:-1], axis=1), strict=True):
                part[:] = value
            if variation is not None:
                mass, friction = (np.asarray(factor).reshape(count, -1) for factor in variation)
                for name, value in varied_fields(self.model, mass, friction[:, 0]).items():
                    sims.expand(name)[:] = value
            # MuJoCo takes a NaN control for zero, and leaves a simulation that fails where it was.
            failed = ~np.isfinite(np.concatenate(list(inputs.values()), axis=1)).all(axis=1)
            try:
                sims.step(nstep=self.substeps) if stepping else sims.forward()
            except batch.SimulationError as error:
                failed[error.ids] = True
            outputs = {name: value.astype(np.float32) for name, value in fields.items()}
            if "cfrc_ext" in outputs:
                outputs["cfrc_ext"][:] = [self._contact_forces(sims, i) for i in range(count)] if stepping else 0
            if carried is not None:
                carried = np.concatenate(engine_parts, axis=1).view(np.uint32).reshape(*axes, -1)
        for name, value in outputs.items():
            value[failed] = np.nan
            outputs[name] = value.reshape(axes + value.shape[1:])
        stepped = PhysicsState(outputs["qpos"], outputs["qvel"], outputs["act"], outputs["qacc_warmstart"], carried)
        return stepped, {name: outputs[name] for name in self.reads}

    def _batch(self, count: int, stepping: bool) -> batch.Batch:
        if (count, stepping) not in self._batches:
            # Left to itself, MuJoCo starts a thread for each CPU of the machine, also for those that we may not use.
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
            own_data = (stepping and "cfrc_ext" in self.reads) or bool(self.model.nplugin or self.model.flex_ipc.any())
            self._batches[count, stepping] = batch.Batch(self.model, count, nthread=cores, persistent=own_data)
        return self._batches[count, stepping]

    def _contact_forces(self, sims: batch.Batch, index: int) -> np.ndarray:
        """Returns one simulation's `cfrc_ext`, which `mj_step` does not compute."""
        mujoco.mj_rnePostConstraint(self.model, sims.get_data(index, self._scratch))
        return self._scratch.cfrc_ext.copy()
