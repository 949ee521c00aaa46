"""Describes a compiled model as plain data that a run can store, and says how another model differs from that.

Unlike `models.digest`, it leaves out how the model looks and what MuJoCo derives from the rest, and it allows for
rounding. So the same source has the same fingerprint on any machine.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import mujoco
import numpy as np

Fingerprint = dict[str, list[float]]

_KINDS = {
    "body": ("nbody", "BODY"),
    "jnt": ("njnt", "JOINT"),
    "dof": ("nv", "DOF"),
    "geom": ("ngeom", "GEOM"),
    "site": ("nsite", "SITE"),
    "hfield": ("nhfield", "HFIELD"),
    "flex": ("nflex", "FLEX"),
    "pair": ("npair", "PAIR"),
    "exclude": ("nexclude", "EXCLUDE"),
    "eq": ("neq", "EQUALITY"),
    "tendon": ("ntendon", "TENDON"),
    "wrap": ("nwrap", "UNKNOWN"),
    "actuator": ("nu", "ACTUATOR"),
    "sensor": ("nsensor", "SENSOR"),
    "numeric": ("nnumeric", "NUMERIC"),
    "key": ("nkey", "KEY"),
}
"""For each prefix of MjModel's fields: the field that counts those elements, and their mjOBJ."""
_LOOKS = "rgba|matid|group|castshadow|width|flatskin|[a-z]*texcoord"
_DERIVED = (
    "[A-Za-z]*adr|[a-z]*num|invweight0|M0|acc0|length|length0|lengthrange|subtreemass|sameframe|simple|treeid|rootid"
    "|weldid|aabb|rbound|dataid|iquat"
)
_FIELD = re.compile(rf"qpos0|qpos_spring|({'|'.join(_KINDS)})_(?!({_LOOKS}|{_DERIVED})$)\w+")
_TENSORS = ("body_inertia", "geom_mesh")
"""An entry of these is as exact as the largest of its element."""
_MOST_VALUES, _BLOCKS = 4096, 256
"""A longer field is stored as weighted sums of this many blocks, under its name with `_SUMS` after it."""
_SUMS = " sums"
_NOT_FINITE = 1e30  # JSON has no such number.
_RELATIVE, _ABSOLUTE = 1e-5, 1e-9


def of(model: mujoco.MjModel, substeps: int) -> Fingerprint:
    """Returns the fingerprint of a model that takes this many steps in each of its env's."""
    found = {}
    for name, field in _fields(model, substeps).items():
        values = np.ravel(field)
        if values.size > _MOST_VALUES:
            blocks = np.pad(values, (0, -values.size % _BLOCKS)).reshape(_BLOCKS, -1)
            name, values = name + _SUMS, np.einsum("ij,j", blocks, 1 + np.arange(blocks.shape[1]) * np.sqrt(2) % 1)
        found[name] = [float(f"{value:.8g}") if math.isfinite(value) else _NOT_FINITE for value in values.tolist()]
    return found


def differences(stored: Mapping[str, list[float]], model: mujoco.MjModel, substeps: int) -> list[str]:
    """Returns a phrase for each field that differs. One that only some versions of MuJoCo have is passed over."""
    found = []
    for name, values in of(model, substeps).items():
        if len(stored.get(name, ())) != len(values):  # The count of its elements says so, if that is the cause.
            continue
        before, now = np.array(stored.get(name, ())), np.array(values)
        sizes = np.maximum(abs(before), abs(now))
        if name.endswith(_SUMS):
            if (abs(now - before) > _RELATIVE * sizes.max() + _ABSOLUTE).any():
                found.append(f"{name.removesuffix(_SUMS)} has other values")
            continue
        if name in _TENSORS:
            sizes = sizes.reshape(-1, 12 if name == "geom_mesh" else 9)
            sizes = np.broadcast_to(sizes.max(axis=1, keepdims=True), sizes.shape).ravel()
        if len(changed := np.flatnonzero(abs(now - before) > _RELATIVE * sizes + _ABSOLUTE)):
            first, more = changed[0], f" (and {len(changed) - 1:,} more of its entries)" * (len(changed) > 1)
            where = _owner(model, name, int(first), len(now))
            found.append(f"{name}{where} was {before[first]:.7g} and is {now[first]:.7g}{more}")
    return found


def _fields(model: mujoco.MjModel, substeps: int) -> dict[str, Any]:
    fields = {"substeps": substeps} | {count: getattr(model, count) for count, _ in _KINDS.values()}
    fields |= {f"opt.{name}": getattr(model.opt, name) for name in dir(model.opt) if not name.startswith("_")}
    fields |= {name: getattr(model, name) for name in dir(model) if _FIELD.fullmatch(name)}
    # Rounding decides the principal axes of a symmetric shape, so these are taken along the body's own axes.
    axes = np.array([_rotation(quat) for quat in model.body_iquat])
    fields["body_inertia"] = axes * model.body_inertia[:, None] @ axes.transpose(0, 2, 1)
    is_mesh = np.isin(model.geom_type, (int(mujoco.mjtGeom.mjGEOM_MESH), int(mujoco.mjtGeom.mjGEOM_SDF)))
    is_mesh &= model.geom_dataid >= 0
    fields |= {name: np.where(is_mesh[:, None], 0, fields[name]) for name in ("geom_quat", "geom_size")}
    fields["geom_mesh"] = list(_mesh_shapes(model, is_mesh))
    return fields


def _mesh_shapes(model: mujoco.MjModel, is_mesh: np.ndarray) -> Iterator[np.ndarray]:
    """Yields for each geom the box around its mesh's vertices, and their second moments as lengths."""
    for geom, mesh in enumerate(model.geom_dataid):
        if not is_mesh[geom]:
            yield np.zeros(12)
            continue
        own = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        points = _rotation(model.geom_quat[geom]) @ own.T
        moments = (points @ points.T)[np.triu_indices(3)] / len(own) / abs(points).max()
        yield np.concatenate([points.min(axis=1), points.max(axis=1), moments])


def _rotation(quat: np.ndarray) -> np.ndarray:
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, quat)
    return matrix.reshape(3, 3)


def _owner(model: mujoco.MjModel, field: str, entry: int, size: int) -> str:
    """Names the element that an entry of a flattened field belongs to, if the field has a row for each."""
    if (kind := field.partition("_")[0]) not in _KINDS:
        return ""
    count, type_ = getattr(model, _KINDS[kind][0]), _KINDS[kind][1]
    if field != "geom_mesh" and len(getattr(model, field)) != count:
        return ""
    index = entry * count // size
    if kind == "dof":
        type_, index = "JOINT", int(model.dof_jntid[index])
    name = mujoco.mj_id2name(model, getattr(mujoco.mjtObj, f"mjOBJ_{type_}"), index)
    return f" of {name!r}" if name else f" of {type_.lower() if type_ != 'UNKNOWN' else kind} {index}"
