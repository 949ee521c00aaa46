"""The `simd` back end: the dynamics in this package, compiled to machine code with one env in each lane."""

import hashlib

import jax
import mujoco

from jaxrl import compiler
from jaxrl.physics.base import STATE, Given, Physics, PhysicsState, Stepped, without_gradient
from jaxrl.physics.simd import kernels


class SimdPhysics(Physics):
    """With `double`, the kernels compute in float64. What they take and return is float32 either way."""

    name = "simd"

    def __init__(
        self,
        model: mujoco.MjModel,
        substeps: int,
        reads: tuple[str, ...] = (),
        target: compiler.Target | None = None,
        given: tuple[str, ...] = (),
        double: bool = False,
    ) -> None:
        super().__init__(model, substeps, reads, given)
        self.double, self._target = double, target
        machine = target or compiler.Target.host()
        self.lanes = (machine.for_doubles() if double else machine).width
        self._kernels: dict[tuple[int, tuple[str, ...]], compiler.Kernel] = {}
        # The kernels that only evaluate are parts of this one, so they cannot be refused later and can wait for a call.
        self._identity = hashlib.sha256(self._kernel(substeps, reads).code).hexdigest()

    @property
    def identity(self) -> str:
        return self._identity

    def _run(
        self, substeps: int, reads: tuple[str, ...], state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> Stepped:
        call = without_gradient(self.name, self._kernel(substeps, reads).__call__)
        results = call({name: getattr(state, name) for name in STATE} | {"ctrl": ctrl} | given)
        return PhysicsState(**{name: results[name] for name in STATE}), {name: results[name] for name in reads}

    def _kernel(self, substeps: int, reads: tuple[str, ...]) -> compiler.Kernel:
        if (substeps, reads) not in self._kernels:
            with jax.core.eval_context():  # The first call usually comes from inside a trace.
                kernel = kernels.build(self.model, self.given, reads, substeps, self.double, self._target)
            self._kernels[substeps, reads] = kernel
        return self._kernels[substeps, reads]
