"""The `simd` back end: MJX with a lean solver, compiled to vector code with one env in each lane."""

from collections.abc import Callable
from pathlib import Path

import jax
import mujoco
import numpy as np

from jaxrl import simd
from jaxrl.physics.base import Physics, PhysicsState, UnsupportedModel, without_gradient
from jaxrl.simd.compiler import fingerprint

MAX_DEGREES_OF_FREEDOM = 32
"""The kernel is straight-line code that grows with the cube of this."""


class SimdPhysics(Physics):
    name = "simd"

    def __init__(self, model: mujoco.MjModel, substeps: int, target: simd.Target | None = None) -> None:
        super().__init__(model, substeps)
        _check_features(model)
        state = jax.eval_shape(self.rest)
        arguments = (state, jax.ShapeDtypeStruct((model.nu,), np.float32))
        try:
            kernel = simd.cached_kernel(
                self._identity(), self._dynamics, arguments, state, fast_math=True, target=target
            )
        except simd.Unsupported as error:
            raise UnsupportedModel(str(error)) from None
        self._kernel = without_gradient(self.name, kernel.__call__)

    def _step(self, state: PhysicsState, ctrl: jax.Array) -> PhysicsState:
        return self._kernel(state, ctrl)

    def _identity(self) -> bytes:
        compiled_model = np.empty(mujoco.mj_sizeModel(self.model), np.uint8)
        mujoco.mj_saveModel(self.model, None, compiled_model)
        code = fingerprint(Path(__file__).parent, ["mujoco-mjx"])
        return compiled_model.tobytes() + code + f"{mujoco.__version__} {self.substeps}".encode()

    def _dynamics(self) -> Callable[[PhysicsState, jax.Array], PhysicsState]:
        from jaxrl.physics.dynamics import Dynamics  # A cached kernel needs no MJX.

        return Dynamics(self.model, self.substeps, lean_solver=True)


def _check_features(model: mujoco.MjModel) -> None:
    """The lean solver handles rows that only push: limits, and contacts that are frictionless or pyramidal."""
    unsupported = {
        "equality constraints": model.neq,
        "friction loss": model.dof_frictionloss.any() or model.tendon_frictionloss.any(),
        "capstan friction": model.ncap,
        "elliptic friction cones": model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC,
        f"more than {MAX_DEGREES_OF_FREEDOM} degrees of freedom": model.nv > MAX_DEGREES_OF_FREEDOM,
    }
    if any(unsupported.values()):
        raise UnsupportedModel(" or ".join(feature for feature, present in unsupported.items() if present))
