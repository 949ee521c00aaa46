"""Checks the values that a task's `fields` and `control` hooks give to the physics."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.physics.base import INPUTS, Given, nominal
from jaxrl.physics.models import c_model

SETTABLE = (*(name for name in INPUTS if name != "time"), *c_model.VARIABLE)
TIE_TO_A_PLACE = frozenset({"mocap_pos", "jnt_stiffness", "jnt_stiffnesspoly", "geom_quat", "body_quat"})
"""With one of these, a centred robot may be tied to a place in a way that the model itself does not show."""


def checked(model: mujoco.MjModel, values: Any, hook: str) -> Given:
    """Returns the values as float32 arrays, or raises ConfigError for a wrong name or shape."""
    if not isinstance(values, Mapping):
        raise ConfigError(f"`{hook}` must return a dictionary of arrays, not a {type(values).__name__}")
    arrays = {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}
    for name, array in arrays.items():
        if name not in SETTABLE:
            raise _refusal(model, name, hook)
        if array.shape != (shape := nominal(model, name).shape):
            raise ConfigError(f"`{hook}` gives {name} of shape {array.shape}: give the whole field, of shape {shape}")
    return arrays


def split_control(model: mujoco.MjModel, control: Any) -> tuple[jax.Array, Given]:
    """Returns `ctrl` and the other values from what the hook `control` gave."""
    values = dict(control) if isinstance(control, Mapping) else {"ctrl": control}
    ctrl = jnp.asarray(values.pop("ctrl", jnp.zeros(model.nu)), jnp.float32)
    if ctrl.shape != (model.nu,):
        raise ConfigError(
            f"the controls have shape {ctrl.shape}, and the model has {model.nu}: map the action to them in the hook"
            " `control`"
        )
    return ctrl, checked(model, values, "control")


def _refusal(model: mujoco.MjModel, name: str, hook: str) -> ConfigError:
    if name == "ctrl":
        return ConfigError(f"`{hook}` cannot give ctrl: return it from `control`")
    if name in c_model.CACHES:
        return ConfigError(f"`{hook}` cannot give {name}, which follows from other fields of the model: give those")
    if f"opt.{name}" in SETTABLE:
        return ConfigError(f"`{hook}` gives {name}, which is an option: name it 'opt.{name}'")
    if hasattr(model.opt if name.startswith("opt.") else model, name.removeprefix("opt.")):
        return ConfigError(
            f"`{hook}` cannot give {name}: all envs share the model's integer fields, meshes and height fields"
        )
    return unknown(f"field from `{hook}`", name, SETTABLE)
