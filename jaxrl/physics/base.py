"""The physics interface."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import mujoco


class UnsupportedModel(Exception):
    """A back end cannot simulate this model. The message names the feature."""


class PhysicsState(NamedTuple):
    """What MuJoCo carries from one step to the next, in float32."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array


class Physics(abc.ABC):
    """Steps one instance of a model. `vmap` batches it, to any depth."""

    name: ClassVar[str]

    def __init__(self, model: mujoco.MjModel, substeps: int) -> None:
        self.model = model
        self.substeps = substeps
        self.dt: float = model.opt.timestep * substeps

    def rest(self) -> PhysicsState:
        """The model's reference pose, standing still."""
        zeros = [jnp.zeros(size, jnp.float32) for size in (self.model.nv, self.model.na, self.model.nv)]
        return PhysicsState(jnp.asarray(self.model.qpos0, jnp.float32), *zeros)

    def step(self, state: PhysicsState, ctrl: jax.Array) -> PhysicsState:
        """Holds `ctrl` for `substeps` physics steps. A state that is not finite stays so."""
        return self._step(*jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), (state, ctrl)))

    @abc.abstractmethod
    def _step(self, state: PhysicsState, ctrl: jax.Array) -> PhysicsState: ...


def without_gradient(name: str, step: Callable[..., PhysicsState]) -> Callable[..., PhysicsState]:
    """Makes differentiating `step` fail with the reason, instead of with an error from inside JAX."""

    def refuse(*_: object) -> tuple[PhysicsState, PhysicsState]:
        raise NotImplementedError(f"gradients through `{name}` physics are not supported")

    guarded = jax.custom_jvp(step)
    guarded.defjvp(refuse)
    return guarded
