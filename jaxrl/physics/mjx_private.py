"""Imports MJX, and holds all that we read from it that is not public. Tests check each against C MuJoCo."""

import contextlib
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

with contextlib.redirect_stdout(io.StringIO()):  # It prints that its optional Warp back end is missing.
    from mujoco import mjx as mjx
    from mujoco.mjx._src import collision_driver, constraint


class Rows(NamedTuple):
    """Constraints: row i pushes with `stiffness[i] × (target[i] − jacobian[i] · qacc)`. Unused rows are zero."""

    jacobian: jax.Array
    stiffness: jax.Array
    target: jax.Array


def constraint_rows(data: Any) -> Rows:
    return Rows(data._impl.efc_J, data._impl.efc_D, data._impl.efc_aref)


def friction_losses(data: Any) -> jax.Array:
    """Returns the largest force of each row of friction loss. Those rows follow the equalities'."""
    return data._impl.efc_frictionloss[data._impl.ne :][: data._impl.nf]


def pair_groups(model: Any) -> dict[Any, np.ndarray]:
    """Returns the geoms [pairs, 2] that may touch, under a key for each combination of shapes, meshes and condim."""
    if model.opt.disableflags & (mjx.DisableBit.CONTACT | mjx.DisableBit.CONSTRAINT):
        return {}
    return {key: np.array(pairs)[:, :2] for key, pairs in collision_driver._geom_groups(model).items()}


def contact_parameters(model: Any, data: Any) -> dict[Any, Any]:
    """Returns the friction, margin and softness of each pair in `pair_groups`, as contacts that have no place yet."""
    return collision_driver._contact_groups(model, data)


def collider(key: Any) -> tuple[Callable[..., Any], int]:
    """Returns MJX's own collider for one of `pair_groups`, and how many contacts it gives each pair."""
    function = collision_driver._COLLISION_FUNC[key.types]
    return lambda model, data, geoms: function(model, data, key, geoms), function.ncon


def make_data(source: Any, device: Any, condims: np.ndarray) -> Any:
    """Makes MJX's data with room for our contacts in place of its own. `condims` has theirs, in rising order."""
    data, kinds = mjx.make_data(source, device, impl="jax"), constraint.make_efc_type(source, condims)
    addresses = constraint.make_efc_address(source, condims, kinds)
    sizes = {"ncon": len(condims), "nefc": len(kinds), "efc_type": kinds, "efc_force": np.zeros(len(kinds), np.float32)}
    contact = data._impl.contact.replace(dim=condims, efc_address=addresses)
    return data.replace(_impl=data._impl.replace(contact=contact, **sizes))


def with_contacts(data: Any, new: Any) -> Any:
    return data.tree_replace({"_impl.contact": new})


def with_row_forces(data: Any, forces: jax.Array) -> Any:
    return data.tree_replace({"_impl.efc_force": forces})


def field(data: Any, name: str) -> jax.Array:
    """Returns a field of MjData, whether MJX has it in the public or the private part of its data."""
    return getattr(data if name in vars(data) else data._impl, name)
