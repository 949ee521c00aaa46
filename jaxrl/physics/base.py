"""The physics interface."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import mujoco

POSITIONS = ("xpos", "xipos", "geom_xpos", "site_xpos", "subtree_com")
READABLE = (*POSITIONS, "xquat", "xmat", "site_xmat", "cinert", "cvel", "actuator_force", "qfrc_actuator", "cfrc_ext")
"""The fields of MjData that every back end can derive from the state."""

Derived = dict[str, jax.Array]


class UnsupportedModel(Exception):
    """A back end cannot simulate this model. The message names the feature."""


class PhysicsState(NamedTuple):
    """What MuJoCo carries from one step to the next, in float32."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array


Stepped = tuple[PhysicsState, Derived]


class Variation(NamedTuple):
    """How one instance differs from the model. The softness of constraints stays as the model's masses set it."""

    mass: jax.Array
    """A factor on each body's mass and inertia."""
    friction: jax.Array
    """One factor on the friction of all contacts."""


class Physics(abc.ABC):
    """Steps one instance of a model. `vmap` batches it, to any depth. `reads` names the derived fields to return.

    If it is `varied`, each call takes a `Variation`.
    """

    name: ClassVar[str]

    def __init__(self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), varied: bool = False) -> None:
        self.model, self.substeps, self.reads, self.varied = model, substeps, reads, varied

    def step(self, state: PhysicsState, ctrl: jax.Array, variation: Variation | None = None) -> Stepped:
        """Holds `ctrl` for `substeps` physics steps. A state that is not finite stays so.

        As after `mj_step`, the derived fields are those of the last evaluation of the dynamics, just before the end.
        """
        return self._step(*_float32((state, ctrl, variation)))

    def derive(self, state: PhysicsState, variation: Variation | None = None) -> Derived:
        """The derived fields of a state as `mj_forward` gives them after a reset: no control, no `cfrc_ext`."""
        return self._derive(*_float32((state, variation))) if self.reads else {}

    @abc.abstractmethod
    def _step(self, state: PhysicsState, ctrl: jax.Array, variation: Variation | None) -> Stepped: ...

    @abc.abstractmethod
    def _derive(self, state: PhysicsState, variation: Variation | None) -> Derived: ...


def rest(model: mujoco.MjModel) -> PhysicsState:
    """The model's reference pose, standing still."""
    zeros = [jnp.zeros(size, jnp.float32) for size in (model.nv, model.na, model.nv)]
    return PhysicsState(jnp.asarray(model.qpos0, jnp.float32), *zeros)


def blank_derived(model: mujoco.MjModel, reads: tuple[str, ...]) -> Derived:
    """Zeros, shaped as in C MuJoCo's MjData."""
    data = mujoco.MjData(model)
    return {name: jnp.zeros(getattr(data, name).shape, jnp.float32) for name in reads}


def _float32(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), tree)


def without_gradient(name: str, step: Callable[..., Any]) -> Callable[..., Any]:
    """Makes differentiating `step` fail with the reason, instead of with an error from inside JAX."""

    def refuse(*_: object) -> Any:
        raise NotImplementedError(f"gradients through `{name}` physics are not supported")

    guarded = jax.custom_jvp(step)
    guarded.defjvp(refuse)
    return guarded
