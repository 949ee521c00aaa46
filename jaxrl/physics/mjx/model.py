"""Prepares a model for MJX, which decides when it loads one what the step will compute."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import support
from jaxrl.physics.base import INPUTS, STATE, Given, PhysicsState, UnsupportedModel
from jaxrl.physics.models import c_model, pairs

_TINY = 1e-12
_SKIPPED_IF_ZERO = (
    *("dof_frictionloss", "tendon_frictionloss", "dof_damping", "body_gravcomp"),
    *("opt.density", "opt.viscosity"),
)
"""Fields whose part of the step is left out while the model has zeros there."""
_FIXED_SHAPES = {"mesh", "hfield"}


def prepared(model: mujoco.MjModel, reads: tuple[str, ...], varied: tuple[str, ...]) -> mujoco.MjModel:
    """Returns a copy of the model for MJX's own code. Raises UnsupportedModel for a sensor or field that it misses."""
    model = prepared_for_warp(model, reads, varied)
    # Float32 cannot reach the default 1e-8, and under `vmap` MJX's line search always takes all its iterations.
    model.opt.tolerance = max(model.opt.tolerance, 1e-6)
    model.opt.ls_iterations = min(model.opt.ls_iterations, 10)
    if "sensordata" in reads:
        _check_sensors(model)
    for name in varied:
        _check_variable(model, name)
    return model


def prepared_for_warp(model: mujoco.MjModel, reads: tuple[str, ...], varied: tuple[str, ...]) -> mujoco.MjModel:
    """Returns a copy of the model without the shortcuts that would hide a varied field, and without unread sensors."""
    model = c_model.variable(model, varied)  # MJX takes the same shortcuts as C.
    model.opt.enableflags = 0  # Those that `support` lets through only add diagnostics.
    # All of MuJoCo's solvers seek the same minimum, and MJX lacks PGS.
    model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    if "sensordata" not in reads:  # MJX would refuse the model for a sensor that it lacks, although nothing reads it.
        model.sensor_type = int(mujoco.mjtSensor.mjSENS_CLOCK)
    for name in set(varied) & set(_SKIPPED_IF_ZERO):
        _fill_zeros(model, name)
    model.flg_gravcomp = bool(model.body_gravcomp.any())
    return model


def check_leaves(model: Any, varied: tuple[str, ...]) -> None:
    """Raises UnsupportedModel for a field that MJX's `model` lacks, or holds as a constant of the trace."""
    for name in varied:
        owner = model.opt if name.startswith("opt.") else model
        if not isinstance(vars(owner).get(name.removeprefix("opt.")), jax.Array):
            raise UnsupportedModel(f"a {name} that differs between envs")


def with_fields(source: mujoco.MjModel, model: Any, own: Given) -> Any:
    """Returns MJX's `model` with one env's own fields, and the caches that follow from them."""
    own = dict(own)
    for name in own.keys() & {"dof_frictionloss", "tendon_frictionloss"}:
        own[name] = jnp.maximum(own[name], _TINY)  # MJX takes a limit of zero for no limit.
    if "body_mass" in own:
        own["body_subtreemass"] = jnp.where(subtrees(source), own["body_mass"], 0).sum(axis=1)
    return model.tree_replace(own)


def with_state(data: Any, state: PhysicsState, ctrl: jax.Array, given: Given) -> Any:
    """Returns MJX's `data` with one env's state and inputs."""
    inputs = {name: value != 0 if name == "eq_active" else value for name, value in given.items() if name in INPUTS}
    return data.replace(ctrl=ctrl, **inputs, **{name: getattr(state, name) for name in STATE})


def lowest_friction(model: mujoco.MjModel, own: Given) -> jax.Array:
    """Returns the least sliding friction of any pair that may touch and has friction, with one env's own fields."""
    rough = [pair for pair in pairs.may_touch(model) if pair.condim > 1]
    listed = np.array([pair.listed for pair in rough if pair.listed is not None], int)
    geoms = np.array([pair.geoms for pair in rough if pair.listed is None], int).reshape(-1, 2)
    priority = model.geom_priority[geoms]
    geoms = np.where(priority >= priority[:, ::-1], geoms, geoms[:, ::-1])  # The higher priority counts for both.
    both = jnp.asarray(own.get("geom_friction", model.geom_friction))[geoms, 0]
    mixes = {"MAX": both.max(axis=1), "MIN": both.min(axis=1), "GEOMETRIC": jnp.sqrt(both.prod(axis=1))}
    mixed = mixes[mujoco.mjtFricMix(model.opt.fricmix).name.removeprefix("mjFRICMIX_")]
    explicit = jnp.asarray(own.get("pair_friction", model.pair_friction))[listed, :2]
    return jnp.minimum(mixed.min(initial=jnp.inf), explicit.min(initial=jnp.inf))


def subtrees(model: mujoco.MjModel) -> np.ndarray:
    """Returns, in a row for each body, which bodies are in its subtree."""
    within = np.eye(model.nbody, dtype=bool)
    for body in range(model.nbody - 1, 0, -1):
        within[model.body_parentid[body]] |= within[body]
    return within


def _check_sensors(model: mujoco.MjModel) -> None:
    kinds = {mujoco.mjtSensor(kind).name for kind in model.sensor_type.tolist()}
    if "mjSENS_TACTILE" in kinds:
        raise UnsupportedModel("mjSENS_TACTILE (sensor_type)")
    rays = model.sensor_type == int(mujoco.mjtSensor.mjSENS_RANGEFINDER)
    if (model.sensor_intprm[rays, 0] != 1).any() or (model.sensor_objtype[rays] != int(mujoco.mjtObj.mjOBJ_SITE)).any():
        raise UnsupportedModel("rangefinders that give more than one distance (sensor_intprm)")


def _check_variable(model: mujoco.MjModel, name: str) -> None:
    """Refuses a field that MJX's model holds, but whose new values the step would not follow as C's does."""
    implicit = model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    if name in ("opt.density", "opt.viscosity", "tendon_damping") and implicit:
        raise UnsupportedModel(f"a {name} that differs between envs, under implicitfast")
    if name == "geom_size":  # MJX turns a box into a mesh of the model's size for all but our own colliders.
        for pair in pairs.may_touch(model):
            if pair.shapes not in support.EXACT_PAIRS and {"box", *_FIXED_SHAPES} & set(pair.shapes):
                raise UnsupportedModel(f"a geom_size that differs between envs, where {' meets '.join(pair.shapes)}")


def _fill_zeros(model: mujoco.MjModel, name: str) -> None:
    owner = model.opt if name.startswith("opt.") else model
    values = support.value_of(model, name)
    setattr(owner, name.removeprefix("opt."), np.where(values == 0, _TINY, values))
