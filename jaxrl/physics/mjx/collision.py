"""The collision stage of a step: our colliders for the pairs of shapes that have one, and MJX's for the others."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import colliders, support
from jaxrl.physics.colliders import SLACK, Collider, Contact, Geom
from jaxrl.physics.mjx import height_fields
from jaxrl.physics.mjx import private as mjx_private
from jaxrl.physics.models import pairs


class _Group(NamedTuple):
    """Pairs that share a collider and a condim."""

    key: Any
    """MJX's name for the pairs with these shapes and this condim."""
    members: np.ndarray
    """The positions of these pairs among all of MJX's pairs with that key."""
    geoms: np.ndarray
    collide: Callable[[Any, Any, np.ndarray], Contact]
    """Takes MJX's model and data and the geoms [pairs, 2], and gives the contacts of one pair after another."""
    contacts_each: int


class Collision:
    """Tests every pair in every step. MJX's `max_contact_points` and `max_geom_pairs` have no effect here, as in C."""

    def __init__(self, source: mujoco.MjModel, model: Any) -> None:
        """Sorts the pairs of geoms by their collider. `model` is MJX's form of `source`."""
        groups = [
            group for key, geoms in mjx_private.pair_groups(model).items() for group in _groups(source, key, geoms)
        ]
        self._groups = sorted(groups, key=lambda group: group.key.condim)
        self.condims = np.array(
            [group.key.condim for group in self._groups for _ in range(len(group.geoms) * group.contacts_each)], int
        )
        """The condim of each contact, in the order in which this stage gives them."""

    def __call__(self, model: Any, data: Any) -> Any:
        if not self._groups:
            return data
        parameters, found = mjx_private.contact_parameters(model, data), []
        for group in self._groups:
            dist, pos, frame = group.collide(model, data, group.geoms)
            slack = SLACK * jnp.repeat(model.geom_rbound[group.geoms].sum(axis=1), group.contacts_each)
            rows = np.repeat(group.members, group.contacts_each)
            contacts = jax.tree.map(lambda leaf, rows=rows: leaf[rows], parameters[group.key])
            found.append(contacts.replace(dist=dist + slack, pos=pos, frame=frame))
        return mjx_private.with_contacts(data, jax.tree.map(lambda *parts: jnp.concatenate(parts), *found))


def _groups(model: mujoco.MjModel, key: Any, geoms: np.ndarray) -> list[_Group]:
    shapes, everyone = pairs.shapes(model, geoms[0]), np.arange(len(geoms))
    chosen: dict[Collider, np.ndarray]
    if shapes == ("hfield", "sphere"):
        field, radius = model.hfield(model.geom_dataid[geoms[0, 0]]), model.geom_size[geoms[:, 1], 0].max()
        chosen = {functools.partial(height_fields.with_sphere, field, radius): everyone}
    elif shapes == ("capsule", "capsule"):
        both_ends = _may_rest_side_by_side(model, geoms)
        chosen = {colliders.capsule_capsule: everyone[~both_ends], colliders.capsules_side_by_side: everyone[both_ends]}
    elif shapes in support.EXACT_PAIRS:
        chosen = {getattr(colliders, "_".join(shapes)): everyone}
    else:
        return [_Group(key, everyone, geoms, *mjx_private.collider(key))]
    return [
        _Group(key, members, geoms[members], functools.partial(_collide, collider), _count(collider))
        for collider, members in chosen.items()
        if len(members)
    ]


def _collide(collider: Collider, model: Any, data: Any, geoms: np.ndarray) -> Contact:
    first, second = (Geom(data.geom_xpos[side], data.geom_xmat[side], model.geom_size[side]) for side in geoms.T)
    contacts = jax.vmap(collider)(first, second)
    return jax.tree.map(lambda *each: jnp.stack(each, axis=1).reshape(-1, *each[0].shape[1:]), *contacts)


def _count(collider: Collider) -> int:
    geom = jax.eval_shape(lambda: Geom(jnp.zeros(3), jnp.eye(3), jnp.ones(3)))
    return len(jax.eval_shape(collider, geom, geom))


def _may_rest_side_by_side(model: mujoco.MjModel, geoms: np.ndarray) -> np.ndarray:
    """Marks the pairs of capsules that get a second contact: those of two trees, and those that are always parallel.

    For the other limbs of one robot it would double the work of every step, and they are parallel only in passing.
    """
    data, trees = mujoco.MjData(model), model.body_treeid[model.geom_bodyid[geoms]]
    mujoco.mj_integratePos(model, data.qpos, np.random.default_rng(0).uniform(0.3, 1, model.nv), 1)
    mujoco.mj_kinematics(model, data)
    axes = data.geom_xmat[geoms][..., 2::3]
    return (trees[:, 0] != trees[:, 1]) | (np.linalg.norm(np.cross(axes[:, 0], axes[:, 1]), axis=1) < 1e-4)
