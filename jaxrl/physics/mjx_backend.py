"""The `mjx` back end: MJX through XLA, for accelerators."""

import jax
import mujoco

from jaxrl.physics.base import Derived, Physics, PhysicsState, Stepped, Variation
from jaxrl.physics.dynamics import Dynamics


class MjxPhysics(Physics):
    name = "mjx"

    def __init__(self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), varied: bool = False) -> None:
        super().__init__(model, substeps, reads, varied)
        dynamics = Dynamics(model, substeps, reads, lean_solver=False)
        # Under `jit`, training and evaluation share one trace, which takes seconds.
        self._stepper, self._deriver = jax.jit(dynamics.step), jax.jit(dynamics.derive)

    def _step(self, state: PhysicsState, ctrl: jax.Array, variation: Variation | None) -> Stepped:
        return self._stepper(state, ctrl, variation)

    def _derive(self, state: PhysicsState, variation: Variation | None) -> Derived:
        return self._deriver(state, variation)
