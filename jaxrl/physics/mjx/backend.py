"""The `mjx` back end: MJX through XLA, for accelerators."""

import jax
import mujoco

from jaxrl.physics.base import Given, Physics, PhysicsState, Stepped
from jaxrl.physics.mjx.dynamics import Dynamics


class MjxPhysics(Physics):
    name = "mjx"

    def __init__(
        self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), given: tuple[str, ...] = ()
    ) -> None:
        super().__init__(model, substeps, reads, given)
        # Under `jit`, training and evaluation share one trace, which takes seconds.
        self._jitted = jax.jit(Dynamics(model, reads, given).run, static_argnums=(0, 1))

    def _run(
        self, substeps: int, reads: tuple[str, ...], state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> Stepped:
        return self._jitted(substeps, reads, state, ctrl, given)
