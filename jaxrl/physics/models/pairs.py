"""The pairs of geoms that C MuJoCo tests for contact."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

_NO_CONTACTS = int(mujoco.mjtDisableBit.mjDSBL_CONTACT) | int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
_MIXED_FRICTION: dict[str, Any] = {
    "mjFRICMIX_MAX": np.maximum,
    "mjFRICMIX_MIN": np.minimum,
    "mjFRICMIX_GEOMETRIC": lambda first, second: np.sqrt(first * second),
}


class Pair(NamedTuple):
    """Two geoms that may touch, in the order of their types, as MuJoCo has them in a contact."""

    geoms: tuple[int, int]
    shapes: tuple[str, str]
    """The geoms' types in words, such as ("plane", "box")."""
    condim: int
    friction: float
    """The coefficient of sliding friction."""
    listed: int | None = None
    """Its number among the model's explicit pairs. One that the model lists twice makes its contacts twice."""


def shape_of(geom_type: int) -> str:
    return str(mujoco.mjtGeom(geom_type).name.removeprefix("mjGEOM_").lower())


def shapes(model: mujoco.MjModel, geoms: tuple[int, int]) -> tuple[str, str]:
    return shape_of(model.geom_type[geoms[0]]), shape_of(model.geom_type[geoms[1]])


def may_touch(model: mujoco.MjModel) -> list[Pair]:
    """Returns the pairs that the model lists or that pass its filters, except those in which neither geom moves."""
    if model.opt.disableflags & _NO_CONTACTS:
        return []
    listed = np.array([model.pair_geom1, model.pair_geom2]).T.tolist()
    taken = {frozenset(geoms) for geoms in listed}
    found: list[tuple[Any, ...]] = [
        (geoms, *_mixed(model, *geoms)) for geoms in _unfiltered(model).tolist() if frozenset(geoms) not in taken
    ]
    for index, geoms in enumerate(listed):
        found.append((geoms, int(model.pair_dim[index]), float(model.pair_friction[index, :2].min()), index))
    pairs = []
    for (first, second), *surface in found:
        geoms = (first, second) if model.geom_type[first] <= model.geom_type[second] else (second, first)
        if model.body_treeid[model.geom_bodyid[list(geoms)]].max() >= 0:
            pairs.append(Pair(geoms, shapes(model, geoms), *surface))
    return pairs


def _unfiltered(model: mujoco.MjModel) -> np.ndarray:
    """Returns the geoms [pairs, 2] that pass MuJoCo's filters for contacts, with the lower number first."""
    matching = (model.geom_contype & model.geom_conaffinity[:, None]) != 0
    geoms = np.argwhere(np.triu(matching | matching.T, 1))
    bodies = model.geom_bodyid[geoms]
    first, second = model.body_weldid[bodies].T
    kept = (first != second) & ~np.isin((bodies[:, 0] << 16) + bodies[:, 1], model.exclude_signature)
    # The bodies' masks sum up those of their geoms, unless someone has edited the compiled model.
    kept &= (model.body_contype[bodies] & model.body_conaffinity[bodies[:, ::-1]]).any(axis=1)
    if not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_FILTERPARENT:
        parent = model.body_weldid[model.body_parentid]
        kept &= (first == 0) | (second == 0) | ((parent[first] != second) & (parent[second] != first))
    return geoms[kept]


def _mixed(model: mujoco.MjModel, first: int, second: int) -> tuple[int, float]:
    """Returns the condim and friction of the geom with the higher priority, or else a mix of both geoms'."""
    if model.geom_priority[first] != model.geom_priority[second]:
        first = second = max(first, second, key=lambda geom: model.geom_priority[geom])
    mix = _MIXED_FRICTION[mujoco.mjtFricMix(model.opt.fricmix).name]
    friction = mix(model.geom_friction[first, 0], model.geom_friction[second, 0])
    return int(max(model.geom_condim[first], model.geom_condim[second])), float(friction)
