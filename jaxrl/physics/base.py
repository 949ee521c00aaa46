"""The physics interface."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

POSITIONS = ("xpos", "xipos", "geom_xpos", "site_xpos", "subtree_com")
READABLE = (*POSITIONS, "xquat", "xmat", "site_xmat", "cinert", "cvel", "actuator_force", "qfrc_actuator", "cfrc_ext")
"""The fields of MjData that every back end can derive from the state."""

ENGINE_STATE = sum(
    int(getattr(mujoco.mjtState, f"mjSTATE_{part}")) for part in ("TIME", "HISTORY", "PLUGIN", "PLASTIC", "USERDATA")
)
"""The rest of what C MuJoCo changes in a step and reads in the next, as flags for `mj_getState`."""

Derived = dict[str, jax.Array]


class UnsupportedModel(Exception):
    """A back end cannot simulate this model. The message names the feature."""


class PhysicsState(NamedTuple):
    """What MuJoCo carries from one step to the next, in float32."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array
    engine: jax.Array | None = None
    """`ENGINE_STATE`, for a model with delays, plug-ins or plasticity. Only `mujoco` physics runs those.

    These are the bits of float64 numbers, as uint32. Rounding the time would move a delay by a whole step.
    """


Stepped = tuple[PhysicsState, Derived]


class Variation(NamedTuple):
    """How one instance differs from the model. The softness of constraints stays as the model's masses set it."""

    mass: jax.Array
    """A factor on each body's mass and inertia."""
    friction: jax.Array
    """One factor on the friction of all contacts."""


class VariationRange(NamedTuple):
    """The least and the greatest of each factor in a `Variation`."""

    mass: tuple[float, ...]
    friction: tuple[float, ...]


class Physics(abc.ABC):
    """Steps one instance of a model. `vmap` batches it, to any depth. `reads` names the derived fields to return.

    If it is `varied`, each call takes a `Variation`.
    """

    name: ClassVar[str]

    def __init__(self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), varied: bool = False) -> None:
        self.model, self.substeps, self.reads, self.varied = model, substeps, reads, varied

    @property
    def identity(self) -> str:
        """A text that changes whenever the code that the back end generates does, so that it is checked again."""
        return self.name

    def step(self, state: PhysicsState, ctrl: jax.Array, variation: Variation | None = None) -> Stepped:
        """Holds `ctrl` for `substeps` physics steps. A state that is not finite stays so.

        As after `mj_step`, the derived fields are those of the last evaluation of the dynamics, just before the end.
        """
        return self._step(_rounded(state), *_float32((ctrl, variation)))

    def derive(self, state: PhysicsState, variation: Variation | None = None) -> Derived:
        """Returns the derived fields of a state as `mj_forward` gives them after a reset: no control, no `cfrc_ext`."""
        return self._derive(_rounded(state), _float32(variation)) if self.reads else {}

    @abc.abstractmethod
    def _step(self, state: PhysicsState, ctrl: jax.Array, variation: Variation | None) -> Stepped: ...

    @abc.abstractmethod
    def _derive(self, state: PhysicsState, variation: Variation | None) -> Derived: ...


def rest(model: mujoco.MjModel) -> PhysicsState:
    """Returns the model's reference pose, standing still."""
    zeros = [jnp.zeros(size, jnp.float32) for size in (model.nv, model.na, model.nv)]
    state = PhysicsState(jnp.asarray(model.qpos0, jnp.float32), *zeros)
    if model.actuator_history.any() or model.nplugin or model.nplastic:
        return state._replace(engine=jnp.asarray(first_engine_state(model).view(np.uint32)))
    return state


def first_engine_state(model: mujoco.MjModel) -> np.ndarray:
    """Returns `ENGINE_STATE` as it is after a reset, in float64."""
    values = np.zeros(mujoco.mj_stateSize(model, ENGINE_STATE))
    mujoco.mj_getState(model, mujoco.MjData(model), values, ENGINE_STATE)
    return values


def varied_fields(model: mujoco.MjModel, mass: np.ndarray, friction: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the fields of C's model for several variations, from `mass` [count, nbody] and `friction` [count]."""
    totals = model.body_mass * mass
    for body in range(model.nbody - 1, 0, -1):
        totals[:, model.body_parentid[body]] += totals[:, body]
    fields = {
        "body_mass": model.body_mass * mass,
        "body_inertia": model.body_inertia * mass[..., None],
        "body_subtreemass": totals,
        # For a body that moves alone, MuJoCo takes the mass matrix from here.
        "dof_M0": model.dof_armature + (model.dof_M0 - model.dof_armature) * mass[:, model.dof_bodyid],
        "geom_friction": model.geom_friction * friction[:, None, None],
        "pair_friction": model.pair_friction * friction[:, None, None],
    }
    return {name: values for name, values in fields.items() if values.size}


def blank_derived(model: mujoco.MjModel, reads: tuple[str, ...]) -> Derived:
    """Returns zeros for each derived field, shaped as in C MuJoCo's MjData."""
    data = mujoco.MjData(model)
    return {name: jnp.zeros(getattr(data, name).shape, jnp.float32) for name in reads}


def _rounded(state: PhysicsState) -> PhysicsState:
    return _float32(state._replace(engine=None))._replace(engine=state.engine)


def _float32(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), tree)


def without_gradient(name: str, step: Callable[..., Any]) -> Callable[..., Any]:
    """Makes differentiating `step` fail with the reason, instead of with an error from inside JAX."""

    def refuse(*_: object) -> Any:
        raise NotImplementedError(f"gradients through `{name}` physics are not supported")

    guarded = jax.custom_jvp(step)
    guarded.defjvp(refuse)
    return guarded
