"""The `mujoco` back end: C MuJoCo's thread pool, called from the compiled step."""

import copy
import functools
import math
import os
import threading
import warnings
from collections.abc import Collection
from typing import Any

import jax
import mujoco
import numpy as np
from mujoco import batch

from jaxrl.physics import models
from jaxrl.physics.base import (
    BODY_FORCES,
    STATE,
    SUBTREE_MOTION,
    VARIED,
    Given,
    Physics,
    PhysicsState,
    Stepped,
    blank_derived,
    engine_state,
    without_gradient,
)
from jaxrl.physics.models import c_model

_ENGINE_FIELDS = ("time", "history", "userdata", "plugin_state", "plastic")
"""The parts of `ENGINE_STATE`, in the order in which `mj_getState` gives them."""
_ON_REQUEST = BODY_FORCES | SUBTREE_MOTION

Arrays = dict[str, np.ndarray]


class MujocoPhysics(Physics):
    """Every call sets the whole state of each simulation, so none of it outlives a reset or misses a checkpoint."""

    name = "mujoco"

    def __init__(
        self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), given: tuple[str, ...] = ()
    ) -> None:
        super().__init__(model, substeps, reads, given)
        self.model = c_model.variable(model, self.varied)
        # By default a state that blows up is silently replaced by the reference pose.
        self.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
        if self.model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP:
            warnings.warn("the model's `sleep` flag is turned off: which bodies sleep cannot be saved", stacklevel=1)
            self.model.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        self._first_engine_state = engine_state(self.model)
        self._batches: dict[tuple[int, bool, tuple[str, ...]], batch.Batch] = {}
        self._scratch = mujoco.MjData(self.model)
        self._lock = threading.Lock()
        """Callbacks from several devices or threads can overlap, which a `Batch` forbids."""

    def _run(
        self, substeps: int, reads: tuple[str, ...], state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> Stepped:
        def call(state: PhysicsState, ctrl: jax.Array, given: Given) -> Any:
            shapes = jax.eval_shape(lambda: (state, blank_derived(self.model, reads)))
            on_host = functools.partial(self.on_host, substeps, reads)
            return jax.pure_callback(on_host, shapes, state, ctrl, given, vmap_method="broadcast_all")

        return without_gradient(self.name, call)(state, ctrl, given)

    def on_host(
        self, substeps: int, reads: tuple[str, ...], state: Any, ctrl: Any, given: Given, count_varies: bool = False
    ) -> Any:
        """Is `advance` with the arguments and results of `step`, which have any axes of envs in front."""
        axes, count = ctrl.shape[:-1], math.prod(ctrl.shape[:-1])
        inputs = {
            name: np.asarray(value).reshape(count, *value.shape[len(axes) :])
            for name, value in {**state._asdict(), "ctrl": ctrl, **given}.items()
            if value is not None
        }
        outputs = self.advance(substeps, reads, inputs, count_varies)
        results: dict[str, Any] = {name: value.reshape(axes + value.shape[1:]) for name, value in outputs.items()}
        derived = {name: results.pop(name) for name in reads}
        return PhysicsState(**results), derived

    def advance(self, substeps: int, reads: tuple[str, ...], inputs: Arrays, count_varies: bool = False) -> Arrays:
        """Steps NumPy arrays with a row for each env: from the state, `ctrl` and `given` to the state and `reads`.

        Simulations are kept for each number of envs, or if that `count_varies`, for the next power of two.
        """
        inputs, count = dict(inputs), len(inputs["qpos"])
        carried = inputs.pop("engine", None)
        # MuJoCo takes a NaN control for zero, and leaves a simulation that fails where it was.
        failed = ~np.isfinite(np.hstack([value.reshape(count, -1) for value in inputs.values()])).all(axis=1)
        with self._lock, models.quietly(), np.errstate(all="ignore"):
            room = 1 << (count - 1).bit_length() if count_varies else count
            sims, ids = self._batch(room, substeps > 0, reads), np.arange(count) if room > count else None
            engine = [sims.bind(name).reshape(sims.nsim, -1)[:count] for name in _ENGINE_FIELDS]
            self._load(sims, engine, carried, inputs)
            fields = {name: sims.bind(name) for name in (*STATE, *reads) if name not in _ON_REQUEST}
            try:
                sims.step(ids, nstep=substeps) if substeps else sims.forward(ids)
            except batch.SimulationError as error:
                failed[error.ids] = True
            fields |= self._on_request(sims, _ON_REQUEST.intersection(reads), np.flatnonzero(~failed))
            outputs = {name: value[:count].astype(np.float32) for name, value in fields.items()}
            after = {} if carried is None else {"engine": np.hstack(engine).view(np.uint32)}
        for value in outputs.values():
            value[failed] = np.nan
        return outputs | after

    def _load(self, sims: batch.Batch, engine: list[np.ndarray], carried: np.ndarray | None, inputs: Arrays) -> None:
        """Writes a call's arguments into the first simulations. `engine` has their views of `_ENGINE_FIELDS`."""
        count = len(inputs["qpos"])
        values = self._first_engine_state[None] if carried is None else carried.copy().view(np.float64)
        ends = np.cumsum([part.shape[1] for part in engine])
        for part, value in zip(engine, np.split(values, ends[:-1], axis=1), strict=True):
            part[:] = value
        for name in inputs.keys() - self.varied:
            field = sims.bind(name)[:count]
            if name == "time":  # A carried time is more precise, unless the caller has set another.
                field[:] = np.where(field.astype(np.float32) == inputs[name], field, inputs[name])
            else:
                field[:] = inputs[name]
        if self.varied:
            for name, value in c_model.with_caches(self.model, {name: inputs[name] for name in self.varied}).items():
                if value.size:
                    sims.expand(name)[:count] = value

    def _batch(self, count: int, stepping: bool, reads: tuple[str, ...]) -> batch.Batch:
        key = count, stepping, reads  # A batch that had run `forward` could start its next step from those results.
        if key not in self._batches:
            # Left to itself, MuJoCo starts a thread for each CPU of the machine, also for those that we may not use.
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
            own_data = bool(_ON_REQUEST.intersection(reads) or self.model.nplugin or self.model.flex_ipc.any())
            self._batches[key] = batch.Batch(self.model, count, nthread=cores, persistent=own_data)
        return self._batches[key]

    def _on_request(self, sims: batch.Batch, names: set[str], sound: np.ndarray) -> Arrays:
        """Computes some of `_ON_REQUEST` for the simulations in `sound`, one at a time."""
        data = self._scratch
        fields = {name: np.zeros((sims.nsim, *getattr(data, name).shape)) for name in names}
        # Forces from outside do not depend on what a `Variation` changes, which saves a copy of each model.
        needs_own_model = set(self.varied) - set(VARIED if names == {"cfrc_ext"} else ())
        for index in sound.tolist() if names else ():
            sims.get_data(index, data)
            model = sims.get_model(index, self._own_model) if needs_own_model else self.model
            complete(model, data, names)
            for name, values in fields.items():
                values[index] = getattr(data, name)
        return fields

    @functools.cached_property
    def _own_model(self) -> mujoco.MjModel:
        """Room for the model of one simulation."""
        return copy.copy(self.model)


def complete(model: mujoco.MjModel, data: mujoco.MjData, reads: Collection[str]) -> None:
    """Computes those of `reads` that `mj_step` and `mj_forward` leave out, for the dynamics as last evaluated."""
    names, qvel, qacc = _ON_REQUEST.intersection(reads), data.qvel.copy(), data.qacc.copy()
    # The inertia of a tendon pulls on bodies from outside.
    inert_tendons = model.ntendon and (model.tendon_armature.any() or model.actuator_armature.any())
    accelerated = names & (BODY_FORCES if inert_tendons else {"cacc", "cfrc_int"})
    if accelerated and np.isfinite(data.cvel).all() and np.isfinite(data.cdof).all():
        data.qvel = _evaluated_velocity(model, data)
        if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:  # Its step leaves the mean of the stages in qacc.
            mujoco.mj_solveM(model, data, data.qacc[None], (data.qfrc_smooth + data.qfrc_constraint)[None])
    if names & BODY_FORCES:
        mujoco.mj_rnePostConstraint(model, data)
    if names & SUBTREE_MOTION:
        mujoco.mj_subtreeVel(model, data)
    data.qvel, data.qacc = qvel, qacc


def _evaluated_velocity(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Returns the `qvel` at which the dynamics were last evaluated. A step has moved on from it, but keeps `cvel`."""
    motions = np.zeros((model.nbody, 6, model.nv))
    motions[model.dof_bodyid, :, np.arange(model.nv)] = data.cdof
    relative = data.cvel - data.cvel[model.body_parentid]
    return np.linalg.lstsq(motions.reshape(6 * model.nbody, model.nv), relative.ravel())[0]
