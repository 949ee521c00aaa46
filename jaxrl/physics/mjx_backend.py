"""The `mjx` back end: MJX through XLA, for accelerators."""

import jax
import mujoco

from jaxrl.physics.base import Physics, PhysicsState
from jaxrl.physics.dynamics import Dynamics


class MjxPhysics(Physics):
    name = "mjx"

    def __init__(self, model: mujoco.MjModel, substeps: int) -> None:
        super().__init__(model, substeps)
        # Under `jit`, training and evaluation share one trace, which takes seconds.
        self._dynamics = jax.jit(Dynamics(model, substeps, lean_solver=False))

    def _step(self, state: PhysicsState, ctrl: jax.Array) -> PhysicsState:
        return self._dynamics(state, ctrl)
