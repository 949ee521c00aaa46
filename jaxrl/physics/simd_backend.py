"""The `simd` back end: MJX with a lean solver, compiled to vector code with one env in each lane."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl import simd
from jaxrl.physics.base import (
    Derived,
    Physics,
    PhysicsState,
    Stepped,
    UnsupportedModel,
    Variation,
    blank_derived,
    rest,
    without_gradient,
)
from jaxrl.simd.compiler import fingerprint

MAX_DEGREES_OF_FREEDOM = 36
"""The kernel is straight-line code that grows with the cube of this."""


class SimdPhysics(Physics):
    name = "simd"

    def __init__(
        self,
        model: mujoco.MjModel,
        substeps: int,
        reads: tuple[str, ...] = (),
        target: simd.Target | None = None,
        varied: bool = False,
    ) -> None:
        super().__init__(model, substeps, reads, varied)
        _check_features(model)
        state, derived = jax.eval_shape(lambda: (rest(model), blank_derived(model, reads)))
        ctrl = jax.ShapeDtypeStruct((model.nu,), np.float32)
        variation = jax.eval_shape(lambda: Variation(jnp.ones(model.nbody, "f"), jnp.float32(1))) if varied else None
        self._stepper = self._kernel("step", (state, ctrl, variation), (state, derived), target)
        if reads:
            self._deriver = self._kernel("derive", (state, variation), derived, target)

    def _step(self, state: PhysicsState, ctrl: jax.Array, variation: Variation | None) -> Stepped:
        return self._stepper(state, ctrl, variation)

    def _derive(self, state: PhysicsState, variation: Variation | None) -> Derived:
        return self._deriver(state, variation)

    def _kernel(self, method: str, arguments: Any, result: Any, target: simd.Target | None) -> Callable[..., Any]:
        def function() -> Any:
            from jaxrl.physics.dynamics import Dynamics  # A cached kernel needs no MJX.

            return getattr(Dynamics(self.model, self.substeps, self.reads, lean_solver=True), method)

        compiled_model = np.empty(mujoco.mj_sizeModel(self.model), np.uint8)
        mujoco.mj_saveModel(self.model, None, compiled_model)
        identity = compiled_model.tobytes() + fingerprint(Path(__file__).parent, ["mujoco-mjx"])
        identity += repr((mujoco.__version__, method, self.substeps, self.reads)).encode()
        try:
            kernel = simd.cached_kernel(identity, function, arguments, result, fast_math=True, target=target)
        except simd.Unsupported as error:
            raise UnsupportedModel(str(error)) from None
        return without_gradient(self.name, kernel.__call__)


def _check_features(model: mujoco.MjModel) -> None:
    """The lean solver handles limits, friction loss, and contacts that are frictionless or pyramidal."""
    unsupported = {
        "equality constraints": model.neq,
        "height fields": model.nhfield,
        "capstan friction": model.ncap,
        "elliptic friction cones": model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC,
        f"more than {MAX_DEGREES_OF_FREEDOM} degrees of freedom": model.nv > MAX_DEGREES_OF_FREEDOM,
    }
    if any(unsupported.values()):
        raise UnsupportedModel(" or ".join(feature for feature, present in unsupported.items() if present))
