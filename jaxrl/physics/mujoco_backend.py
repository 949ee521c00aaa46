"""The `mujoco` back end: C MuJoCo's thread pool, called from the compiled step."""

import contextlib
import copy
import math
import threading
from collections.abc import Iterator
from typing import Any

import jax
import mujoco
import numpy as np
from mujoco import batch

from jaxrl.physics.base import Physics, PhysicsState, without_gradient

# Callbacks from several devices or threads can overlap. A `Batch` forbids that, and MuJoCo's warning handler is global.
_LOCK = threading.Lock()


class MujocoPhysics(Physics):
    name = "mujoco"

    def __init__(self, model: mujoco.MjModel, substeps: int) -> None:
        super().__init__(copy.copy(model), substeps)
        # By default a state that blows up is silently replaced by the reference pose.
        self.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
        self._batches: dict[int, batch.Batch] = {}

    def _step(self, state: PhysicsState, ctrl: jax.Array) -> PhysicsState:
        def call(state: PhysicsState, ctrl: jax.Array) -> PhysicsState:
            shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), state)
            return jax.pure_callback(self._on_host, shapes, state, ctrl, vmap_method="broadcast_all")

        return without_gradient(self.name, call)(state, ctrl)

    def _on_host(self, state: PhysicsState, ctrl: jax.Array) -> Any:
        count = math.prod(ctrl.shape[:-1])
        inputs = {
            name: np.asarray(value).reshape(count, value.shape[-1])
            for name, value in {**state._asdict(), "ctrl": ctrl}.items()
        }
        with _LOCK, _no_warning_log():
            if count not in self._batches:
                self._batches[count] = batch.Batch(self.model, count)
            sims = self._batches[count]
            for name, value in inputs.items():
                sims.bind(name)[:] = value
            # MuJoCo takes a NaN control for zero, and leaves a simulation that fails where it was.
            failed = ~np.isfinite(np.concatenate(list(inputs.values()), axis=1)).all(axis=1)
            try:
                sims.step(nstep=self.substeps)
            except batch.SimulationError as error:
                failed[error.ids] = True
            names = PhysicsState._fields
            outputs: list[Any] = [np.where(failed[:, None], np.nan, sims.bind(name)) for name in names]
        with np.errstate(over="ignore"):
            return jax.tree.map(
                lambda new, old: new.astype(old.dtype).reshape(old.shape), PhysicsState(*outputs), state
            )


@contextlib.contextmanager
def _no_warning_log() -> Iterator[None]:
    """Without a handler, MuJoCo prints each warning and appends it to MUJOCO_LOG.TXT in the current folder."""
    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)
