"""Lets the fields of a compiled model differ between simulations in C MuJoCo.

MuJoCo's compiler takes shortcuts that hold only for the values it saw, and keeps caches of some fields. `variable`
removes the shortcuts once, and `with_caches` works out the caches for each call.
"""

import copy
import operator
from collections.abc import Collection, Mapping

import mujoco
import numpy as np
from mujoco import batch

from jaxrl.physics import models
from jaxrl.physics.base import UnsupportedModel

Arrays = dict[str, np.ndarray]

CACHES = ("body_subtreemass", "body_margin", "dof_M0", "geom_rbound", "geom_aabb", "bvh_aabb")
"""The fields that only repeat what others say. They follow those, and cannot be given themselves."""

_INERTIAL_FRAMES = {"body_ipos", "body_iquat"}
_FRAMES = {*_INERTIAL_FRAMES, "geom_pos", "geom_quat", "site_pos", "site_quat"}
_BOUNDS = {*_INERTIAL_FRAMES, "body_pos", "body_quat", "geom_pos", "geom_quat", "geom_size"}
_MASS_MATRIX = {
    *(*_INERTIAL_FRAMES, "body_mass", "body_inertia", "jnt_pos", "jnt_axis"),
    *("dof_armature", "tendon_armature", "actuator_armature", "actuator_gear"),
}
_FLAGS = {
    "body_gravcomp": "flg_gravcomp",
    "geom_surfacevel": "flg_surfacevel",
    "geom_adhesion": "flg_adhesion",
    "pair_adhesion": "flg_adhesion",
}
_LENT_TO_JOINTS = {"actuator_damping", "actuator_dampingpoly", "actuator_armature"}
_NEED_ROOM = {
    "actuator_delay": "actuator_history",
    "sensor_delay": "sensor_history",
    "jnt_springyield": "jnt_springyield",
    "tendon_springyield": "tendon_springyield",
    "flex_yield": "flex_yield",
}
"""Fields that act through a state, which the compiler adds only if the field on the right is set."""
_EVERYWHERE = (0, 0, 0, 1e6, 1e6, 1e6)
"""The centre and the half-sizes of a bounding box that rules nothing out."""


def _float_fields() -> list[str]:
    empty = mujoco.MjModel.from_xml_string("<mujoco/>")
    return [name for name in batch.MODEL_FIELDS if np.asarray(operator.attrgetter(name)(empty)).dtype.kind == "f"]


VARIABLE = tuple(sorted(set(_float_fields()) - set(CACHES)))
"""The fields that can differ between simulations: all that hold floats, except for meshes and height fields."""


def variable(model: mujoco.MjModel, names: Collection[str]) -> mujoco.MjModel:
    """Returns a copy of the model without the shortcuts that would hide a change to the named fields."""
    varied = set(names)
    for name in sorted(varied - set(VARIABLE)):
        raise UnsupportedModel(f"a {name} that differs between envs")
    for name in sorted(varied & _NEED_ROOM.keys()):
        if not getattr(model, _NEED_ROOM[name]).any():
            raise UnsupportedModel(f"a {name} that differs between envs, in a model that sets none")
    model = copy.copy(model)
    if varied & _MASS_MATRIX and model.body_simple[model.dof_bodyid].any():
        model.body_simple[1:], model.dof_simplenum = 0, 0
        model = _with_whole_mass_matrix(model)
    if varied & _FRAMES:
        model.body_sameframe = model.geom_sameframe = model.site_sameframe = 0
    if varied & _BOUNDS:  # Each geom's own bounds still rule out the far pairs.
        for first, count in zip(model.body_bvhadr, model.body_bvhnum, strict=True):
            model.bvh_aabb[first : first + count] = _EVERYWHERE
    for name in varied & _FLAGS.keys():
        setattr(model, _FLAGS[name], True)
    if varied & _LENT_TO_JOINTS:  # A joint or tendon lists only the actuators that lend it something.
        lending = copy.copy(model)
        lending.actuator_damping = 1
        with models.quietly():
            mujoco.mj_setConst(lending, mujoco.MjData(lending))
        model.jnt_actuatorid, model.tendon_actuatorid = lending.jnt_actuatorid, lending.tendon_actuatorid
    return model


def with_caches(model: mujoco.MjModel, fields: Mapping[str, np.ndarray]) -> Arrays:
    """Adds to `fields`, which have a leading axis of simulations, the caches that a `variable` model has of them."""
    result = {name: np.asarray(values, np.float64) for name, values in fields.items()}
    if "body_mass" in fields:
        totals = result["body_subtreemass"] = result["body_mass"].copy()
        for body in range(model.nbody - 1, 0, -1):
            totals[:, model.body_parentid[body]] += totals[:, body]
    if "geom_margin" in fields or "geom_gap" in fields:
        reach = result.get("geom_margin", model.geom_margin) + result.get("geom_gap", model.geom_gap)
        result["body_margin"] = np.zeros((len(reach), model.nbody))
        np.maximum.at(result["body_margin"].T, model.geom_bodyid, reach.T)
    if "geom_size" in fields:
        result["geom_rbound"], result["geom_aabb"] = _bounds(model, result["geom_size"])
    return result


def _bounds(model: mujoco.MjModel, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each geom's bounding radius and box, for `sizes` [count, ngeom, 3]. Those of assets stay as they are."""
    x, y, z = np.moveaxis(sizes, -1, 0)
    shapes = {
        mujoco.mjtGeom.mjGEOM_SPHERE: (x, (x, x, x)),
        mujoco.mjtGeom.mjGEOM_CAPSULE: (x + y, (x, x, x + y)),
        mujoco.mjtGeom.mjGEOM_CYLINDER: (np.hypot(x, y), (x, x, y)),
        mujoco.mjtGeom.mjGEOM_ELLIPSOID: (sizes.max(axis=-1), (x, y, z)),
        mujoco.mjtGeom.mjGEOM_BOX: (np.linalg.norm(sizes, axis=-1), (x, y, z)),
    }
    radii, boxes = np.tile(model.geom_rbound, (len(sizes), 1)), np.tile(model.geom_aabb, (len(sizes), 1, 1))
    for shape, (radius, half_sizes) in shapes.items():
        chosen = model.geom_type == int(shape)
        radii[:, chosen], boxes[:, chosen, 3:] = radius[:, chosen], np.stack(half_sizes, axis=-1)[:, chosen]
    return radii, boxes


def _with_whole_mass_matrix(model: mujoco.MjModel) -> mujoco.MjModel:
    """Returns the model with the mass matrix that it would have if each body were compiled with `simple="false"`.

    For a body that moves alone about its centre of mass, MuJoCo keeps only a constant diagonal of the mass matrix. The
    rest needs longer index arrays, and the one way to lengthen those of a compiled model is through its binary form.
    """
    saved = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, saved)
    new = _mass_matrix_layout(model)
    old = [getattr(model, name) for name in new]
    head = saved[: -sum(array.nbytes for array in old)].copy()
    # Five ints come first, of which the third counts the sizes that follow. The last size is the buffer's.
    sizes = head[20 : 20 + 8 * head[:20].view(np.int32)[2]].view(np.int64)
    known_sizes = [model.nM, model.nB, model.nC, model.nD, model.nbuffer]
    if sizes[[13, 14, 15, 16, -1]].tolist() != known_sizes or saved[len(head) :].tobytes() != b"".join(map(bytes, old)):
        raise UnsupportedModel('masses that differ between envs, unless each body has simple="false" in this MuJoCo')
    sizes[15] = model.nM
    sizes[-1] += _buffer_bytes(list(new.values())) - _buffer_bytes(old)
    content = head.tobytes() + b"".join(map(bytes, new.values()))
    return mujoco.MjModel.from_binary_path("model.mjb", {"model.mjb": content})


def _mass_matrix_layout(model: mujoco.MjModel) -> Arrays:
    """Returns the arrays at the end of a binary model, in their order, for a mass matrix with all of its entries."""
    rows: list[list[int]] = []
    for dof, parent in enumerate(model.dof_parentid.tolist()):
        rows.append([*(rows[parent] if parent >= 0 else ()), dof])
    counts = np.array([len(row) for row in rows])
    lower = {entry: index for index, entry in enumerate((dof, other) for dof, row in enumerate(rows) for other in row)}
    full = list(zip(np.repeat(np.arange(model.nv), model.D_rownnz).tolist(), model.D_colind.tolist(), strict=True))
    layout = {
        "M_rownnz": counts,
        "M_rowadr": np.cumsum(counts) - counts,
        "M_colind": [column for _, column in lower],
        "mapM2M": np.concatenate([model.dof_Madr[dof] + np.arange(count)[::-1] for dof, count in enumerate(counts)]),
        **{name: getattr(model, name) for name in ("D_rownnz", "D_rowadr", "D_diag", "D_colind")},
        "mapM2D": [lower[max(entry), min(entry)] for entry in full],
        "mapD2M": [index for index, entry in enumerate(full) if entry in lower],
    }
    return {name: np.array(values, np.int32) for name, values in layout.items()}


def _buffer_bytes(arrays: list[np.ndarray]) -> int:
    """Returns the memory that MuJoCo gives consecutive arrays, each of which starts on a multiple of 64 bytes."""
    return sum(-(-array.nbytes // 64) * 64 for array in arrays[:-1]) + arrays[-1].nbytes
