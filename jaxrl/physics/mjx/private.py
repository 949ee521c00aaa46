"""Imports MJX, and holds all that we read from it that is not public. Tests check each against C MuJoCo."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

with contextlib.redirect_stdout(io.StringIO()):  # It prints that its optional Warp back end is missing.
    from mujoco import mjx as mjx
    from mujoco.mjx._src import collision_driver, constraint, math


def has_constraints(data: Any) -> bool:
    return bool(data._impl.efc_aref.size)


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


def without_contacts_among(data: Any, geoms: np.ndarray) -> Any:
    """Opens each contact whose geoms are both marked in `geoms` [ngeom]."""
    contact = data._impl.contact
    both = jnp.asarray(geoms)[contact.geom].all(axis=1)
    return with_contacts(data, contact.replace(dist=jnp.where(both, contact.includemargin + 1, contact.dist)))


def with_geom_poses(source: Any, model: Any, data: Any) -> Any:
    """Places the geoms of Warp's `data` by its bodies' poses. Warp never moves those that are fixed in the world."""
    position, rotation = data.xpos[source.geom_bodyid], data.xquat[source.geom_bodyid]
    poses = {
        "geom_xpos": position + jax.vmap(math.rotate)(model.geom_pos, rotation),
        "_impl.geom_xquat": jax.vmap(math.quat_mul)(rotation, model.geom_quat),
    }
    return data.tree_replace(poses)


def rotated(quat: jax.Array, rotation: jax.Array) -> jax.Array:
    """Returns a quaternion after a rotation vector in its own frame."""
    return math.quat_integrate(quat, rotation, 1.0)


def field(data: Any, name: str) -> jax.Array:
    """Returns a field of MjData, whether MJX has it in the public or the private part of its data."""
    return getattr(data if name in vars(data) else data._impl, name)
