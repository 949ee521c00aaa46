"""The `simd` back end: MJX with a lean solver, compiled to vector code with one env in each lane."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl import compiler
from jaxrl.compiler.pipeline import fingerprint
from jaxrl.physics import models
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


class SimdPhysics(Physics):
    name = "simd"

    def __init__(
        self,
        model: mujoco.MjModel,
        substeps: int,
        reads: tuple[str, ...] = (),
        target: compiler.Target | None = None,
        varied: bool = False,
    ) -> None:
        super().__init__(model, substeps, reads, varied)
        self._code = hashlib.sha256()
        state, derived = jax.eval_shape(lambda: (rest(model), blank_derived(model, reads)))
        ctrl = jax.ShapeDtypeStruct((model.nu,), np.float32)
        variation = jax.eval_shape(lambda: Variation(jnp.ones(model.nbody, "f"), jnp.float32(1))) if varied else None
        self._stepper = self._kernel("step", (state, ctrl, variation), (state, derived), target)
        if reads:
            self._deriver = self._kernel("derive", (state, variation), derived, target)

    @property
    def identity(self) -> str:
        return self._code.hexdigest()

    def _step(self, state: PhysicsState, ctrl: jax.Array, variation: Variation | None) -> Stepped:
        return self._stepper(state, ctrl, variation)

    def _derive(self, state: PhysicsState, variation: Variation | None) -> Derived:
        return self._deriver(state, variation)

    def _kernel(self, method: str, arguments: Any, result: Any, target: compiler.Target | None) -> Callable[..., Any]:
        def function() -> Any:
            from jaxrl.physics.dynamics import Dynamics  # A cached kernel needs no MJX.

            return getattr(Dynamics(self.model, self.substeps, self.reads, lean_solver=True), method)

        identity = models.digest(self.model).encode() + fingerprint(Path(__file__).parent, ["mujoco-mjx"])
        identity += repr((mujoco.__version__, method, self.substeps, self.reads)).encode()
        try:
            kernel = compiler.cached_kernel(identity, function, arguments, result, fast_math=True, target=target)
        except compiler.Unsupported as error:
            raise UnsupportedModel(str(error)) from None
        self._code.update(kernel.code)
        return without_gradient(self.name, kernel.__call__)
