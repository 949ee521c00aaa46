"""Imports MJX, and holds all that we read from it that is not public. Tests check each against C MuJoCo."""

import contextlib
import io
from typing import Any, NamedTuple

import jax
import numpy as np

with contextlib.redirect_stdout(io.StringIO()):  # It prints that its optional Warp back end is missing.
    from mujoco import mjx

__all__ = [
    "Rows",
    "constraint_rows",
    "contacts",
    "field",
    "fixed_pairs",
    "friction_losses",
    "mjx",
    "with_contacts",
    "with_mass",
    "with_row_forces",
]


class Rows(NamedTuple):
    """Constraints: row i pushes with `stiffness[i] × (target[i] − jacobian[i] · qacc)`. Unused rows are zero."""

    jacobian: jax.Array
    stiffness: jax.Array
    target: jax.Array


def constraint_rows(data: Any) -> Rows:
    return Rows(data._impl.efc_J, data._impl.efc_D, data._impl.efc_aref)


def friction_losses(data: Any) -> jax.Array:
    """The largest force of each row of friction loss. Those rows follow the equalities'."""
    return data._impl.efc_frictionloss[data._impl.ne :][: data._impl.nf]


def contacts(data: Any) -> Any:
    return data._impl.contact


def fixed_pairs(source: Any, model: Any, data: Any) -> np.ndarray | None:
    """The geoms of each contact, unless the model has MJX pick some contacts in each step."""
    if {source.numeric(index).name for index in range(source.nnumeric)} & {"max_contact_points", "max_geom_pairs"}:
        return None
    with jax.enable_x64(False):
        return np.asarray(jax.jit(lambda model, data: contacts(mjx.collision(model, data)).geom)(model, data))


def with_contacts(data: Any, new: Any) -> Any:
    return data.tree_replace({"_impl.contact": new})


def with_mass(data: Any, matrix: jax.Array) -> Any:
    return data.tree_replace({"_impl.M": matrix})


def with_row_forces(data: Any, forces: jax.Array) -> Any:
    return data.tree_replace({"_impl.efc_force": forces})


def field(data: Any, name: str) -> jax.Array:
    """A field of MjData. MJX keeps some of them apart."""
    return getattr(data if name in vars(data) else data._impl, name)
