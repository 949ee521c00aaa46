"""States of a model on which to compare a back end with C MuJoCo: falling, flailing, at limits and in contact.

They come from play in C with a fixed seed, so a model always gets the same ones. No pose is put exactly on a limit or
the floor, where rounding would decide whether that pushes.
"""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from jaxrl.physics import pairs
from jaxrl.physics.base import PhysicsState

_KEYFRAMES, _SCATTERED, _CONTACT_KINDS = 4, 6, 24
"""The most keyframes, random poses and kinds of contact that play starts from."""
_FASTEST = 200
"""Beyond this speed, play has blown up."""


def sample(model: mujoco.MjModel) -> tuple[PhysicsState, np.ndarray]:
    """Returns a few hundred states, stacked, and a control for each."""
    rng, data, rows = np.random.default_rng(0), mujoco.MjData(model), []
    for count, stride in _starts(model, data, rng):
        for _ in range(count):
            data.ctrl = _control(model, rng)
            row = [data.qpos, data.qvel, data.act, data.qacc_warmstart, data.ctrl]
            if data.warning.number.any() or not (np.abs(data.qvel) < _FASTEST).all():
                break
            rows.append([np.float32(field) for field in row])
            mujoco.mj_step(model, data, stride)
    columns: list[Any] = [np.array(column) for column in zip(*rows, strict=True)]
    return PhysicsState(*columns[:-1]), columns[-1]


def _starts(model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Puts `data` in one start after another. Yields how many states to take from there, and the steps between them."""
    for key in range(-1, min(model.nkey, _KEYFRAMES)):
        mujoco.mj_resetDataKeyframe(model, data, key)
        yield 32, 12
    for _ in range(_SCATTERED):
        _scatter(model, data, rng)
        yield 16, 8
    kinds: dict[tuple[tuple[str, str], int], list[pairs.Pair]] = {}
    for pair in pairs.may_touch(model):
        kinds.setdefault((pair.shapes, pair.condim), []).append(pair)
    for alike in list(kinds.values())[:_CONTACT_KINDS]:
        slipperiest = min(alike, key=lambda pair: pair.friction)
        for pair in [slipperiest, *(alike[index] for index in rng.integers(len(alike), size=5))]:
            _scatter(model, data, rng)
            _bring_together(model, data, pair)
            yield 4, 2


def _control(model: mujoco.MjModel, rng: np.random.Generator) -> np.ndarray:
    """Draws a control from a little beyond its range, so that clamping and saturation are tested too."""
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1, 1]).T
    return low + (high - low) * rng.uniform(-0.1, 1.1, model.nu)


def _scatter(model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
    """Turns every joint at random, up to just beyond its limits, and lifts the free bodies out of the floor."""
    mujoco.mj_resetData(model, data)
    move, data.qvel = rng.uniform(-1, 1, model.nv), rng.uniform(-1, 1, model.nv)
    for joint in map(model.joint, range(model.njnt)):
        first, kind = joint.dofadr[0], mujoco.mjtJoint(joint.type[0]).name
        if kind == "mjJNT_FREE":
            move[first : first + 6] *= [0.05, 0.05, 0.05, 2, 2, 2]
        elif joint.limited[0] and kind != "mjJNT_BALL":
            move[first] = joint.range.mean() + 0.52 * np.ptp(joint.range) * move[first] - joint.qpos0[0]
        elif kind == "mjJNT_SLIDE":
            move[first] *= 0.05
    mujoco.mj_integratePos(model, data.qpos, move, 1)
    mujoco.mj_fwdPosition(model, data)
    for contact in data.contact:
        tree = model.body_treeid[model.geom_bodyid[contact.geom2]]
        root = model.joint(model.body_jntadr[model.tree_bodyadr[tree]])
        on_plane = model.geom_type[contact.geom1] == int(mujoco.mjtGeom.mjGEOM_PLANE)
        if on_plane and tree >= 0 and root.type[0] == int(mujoco.mjtJoint.mjJNT_FREE):
            place, normal = data.qpos[root.qposadr[0] :][:3], contact.frame[:3]
            lifted = (place - data.xpos[root.bodyid[0]]) @ normal
            place += normal * max(-1.01 * contact.dist - lifted, 0)


def _bring_together(model: mujoco.MjModel, data: mujoco.MjData, pair: pairs.Pair) -> None:
    """Moves the joints until two geoms overlap a little, if they can, by Newton's method on their distance."""
    depth, points = 0.02 * min(size for size in model.geom_rbound[list(pair.geoms)] if size), np.zeros(6)
    scalar = model.jnt_limited & (model.jnt_type != int(mujoco.mjtJoint.mjJNT_BALL))
    limited, (low, high) = model.jnt_qposadr[scalar], model.jnt_range[scalar].T
    for _ in range(12):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        dist = mujoco.mj_geomDistance(model, data, *pair.geoms, 1e3, points)
        jacobians = np.zeros((2, 3, model.nv))
        for jacobian, point, geom in zip(jacobians, points.reshape(2, 3), pair.geoms, strict=True):
            mujoco.mj_jac(model, data, jacobian, None, point, model.geom_bodyid[geom])
        slope = (points[3:] - points[:3]) @ (jacobians[1] - jacobians[0]) / (dist or np.inf)
        mujoco.mj_integratePos(model, data.qpos, -(dist + depth) * slope / (slope @ slope + 1e-3), 1)
        data.qpos[limited] = np.clip(data.qpos[limited], low + 0.01 * (high - low), high - 0.01 * (high - low))
