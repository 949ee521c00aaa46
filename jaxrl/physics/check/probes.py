"""States of a model on which to compare a back end with C MuJoCo: falling, flailing, at limits and in contact.

They come from play in C with a fixed seed, so a model always gets the same ones. No pose is put exactly on a limit or
the floor, where rounding would decide whether that pushes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.physics import models
from jaxrl.physics.base import VariationRange, nominal
from jaxrl.physics.check.reference import MOTION, Fields
from jaxrl.physics.models import pairs

_KEYFRAMES, _SCATTERED, _CONTACT_KINDS = 4, 6, 36
"""The most keyframes, random poses and kinds of contact that play starts from."""
_FASTEST = 200
"""Beyond this speed, play has blown up."""
_FIELDS = (*MOTION, "qacc_warmstart", "ctrl")


class Probes(NamedTuple):
    states: Fields
    """The state and `ctrl`, in float32."""
    played: int
    """How many of the first states come from the reference pose and the keyframes, as those of a task would."""


def sample(model: mujoco.MjModel, seed: int = 0) -> Probes:
    """Returns a few hundred states, each with a control."""
    rng, data, played = np.random.default_rng(seed), mujoco.MjData(model), 0
    rows: list[list[np.ndarray]] = []
    with models.quietly():
        for start, (count, stride) in enumerate(_starts(model, data, rng)):
            for _ in range(count):
                data.ctrl = _control(model, rng)
                if rows and (data.warning.number.any() or not (np.abs(data.qvel) < _FASTEST).all()):
                    break
                rows.append([getattr(data, name).astype(np.float32) for name in _FIELDS])
                mujoco.mj_step(model, data, stride)
            if start <= min(model.nkey, _KEYFRAMES):
                played = len(rows)
    return Probes(dict(zip(_FIELDS, map(np.array, zip(*rows, strict=True)), strict=True)), played)


def without_crossed_capsules(model: mujoco.MjModel, states: Fields, substeps: int) -> Fields:
    """Leaves out the states in whose step two capsules are so deep in each other that their axes meet.

    No direction then parts them more than another. C has a rule for that, and in MuJoCo Warp rounding decides.
    """
    data, kept = mujoco.MjData(model), []
    is_capsule = model.geom_type == int(mujoco.mjtGeom.mjGEOM_CAPSULE)

    def crosses() -> bool:
        mujoco.mj_step(model, data)
        geoms, distances = data.contact.geom, data.contact.dist
        return bool((is_capsule[geoms].all(axis=1) & (distances < -0.9 * model.geom_size[geoms, 0].sum(axis=1))).any())

    with models.quietly():
        for index in range(len(states["qpos"])):
            mujoco.mj_resetData(model, data)
            for name in _FIELDS:
                setattr(data, name, states[name][index])
            if not any(crosses() for _ in range(substeps + 1)):
                kept.append(index)
    return {name: values[kept] for name, values in states.items()}


def given_values(
    model: mujoco.MjModel, given: tuple[str, ...], count: int, ranges: VariationRange | None = None
) -> Fields:
    """Draws `count` values for each input and field of the model in `given`, so that a back end cannot ignore one.

    Masses and friction that have `ranges` are at the ends of those, where rounding does most harm.
    """
    rng = np.random.default_rng(0)
    values = {name: _drawn(model, name, count, rng) for name in given}
    if ranges:
        mass, friction = rng.choice(ranges.mass, (count, model.nbody)), rng.choice(ranges.friction, (count, 1, 1))
        values |= {"body_mass": model.body_mass * mass, "body_inertia": model.body_inertia * mass[..., None]}
        values |= {name: getattr(model, name) * friction for name in ("geom_friction", "pair_friction")}
    return {name: drawn.astype(np.float32) for name, drawn in values.items()}


def _drawn(model: mujoco.MjModel, name: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns values near the usual one that keep the model sound."""
    usual = nominal(model, name)
    noise = rng.uniform(-1, 1, (count, *usual.shape))
    if name == "time":
        return abs(noise)
    if name == "eq_active":
        return np.where(noise > 0.5, 1 - usual, usual)
    if name == "xfrc_applied":
        return 5 * noise * np.hstack([model.body_mass[:, None].repeat(3, axis=1), model.body_inertia])
    if name == "qfrc_applied":
        return 5 * noise / model.dof_invweight0.clip(1e-6)
    if name.endswith(("quat", "jnt_axis")):
        rotated = usual + 0.02 * noise
        return rotated / np.linalg.norm(rotated, axis=-1, keepdims=True)
    if name.endswith("pos"):
        return usual + 0.002 * noise
    if name in ("qpos0", "qpos_spring"):
        poses = usual + 0.02 * noise
        for pose in poses:
            mujoco.mj_normalizeQuat(model, pose)
        return poses
    if name in ("dof_armature", "dof_damping", "dof_frictionloss"):  # Many models have none.
        usual = np.where(usual > 0, usual, 0.1 / model.dof_invweight0.clip(1e-6))
    # One factor for each row keeps the order of a range's ends. Below one, it keeps an impedance below one.
    return usual * rng.uniform(0.9, 1, (count, *usual.shape[:1], *[1] * (usual.ndim - 1)))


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
    """Moves every joint at random, up to just beyond its limits, and lifts the free bodies out of the ground."""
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
    for _ in range(4):
        _lift(model, data)


def _lift(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Moves each free body along the normal of its deepest contact with the fixed world, until that is just clear."""
    mujoco.mj_fwdPosition(model, data)
    lifted = set()
    for contact in sorted(data.contact, key=lambda contact: contact.dist):
        trees = model.body_treeid[model.geom_bodyid[contact.geom]]
        tree, root = trees.max(), model.body_jntadr[model.tree_bodyadr[trees.max()]]
        is_free = tree >= 0 and model.jnt_type[root] == int(mujoco.mjtJoint.mjJNT_FREE)
        if is_free and trees.min() < 0 and contact.dist < 0 and tree not in lifted:
            lifted.add(tree)
            normal = contact.frame[:3] if trees[0] < 0 else -contact.frame[:3]
            data.qpos[model.jnt_qposadr[root] :][:3] -= 1.01 * contact.dist * normal


def _bring_together(model: mujoco.MjModel, data: mujoco.MjData, pair: pairs.Pair) -> None:
    """Moves the joints until two geoms overlap a little, if they can, by Newton's method on their distance."""
    depth, points = 0.02 * min(size for size in model.geom_rbound[list(pair.geoms)] if size), np.zeros(6)
    reach = 0.5 if "hfield" in pair.shapes else 1e3  # C looks at every cell of a height field within this distance.
    scalar = model.jnt_limited & (model.jnt_type != int(mujoco.mjtJoint.mjJNT_BALL))
    limited, (low, high) = model.jnt_qposadr[scalar], model.jnt_range[scalar].T
    for _ in range(12):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        turns = data.cdof[:, :3].any(axis=1)
        dist = mujoco.mj_geomDistance(model, data, *pair.geoms, reach, points)
        jacobians = np.zeros((2, 3, model.nv))
        for jacobian, point, geom in zip(jacobians, points.reshape(2, 3), pair.geoms, strict=True):
            mujoco.mj_jac(model, data, jacobian, None, point, model.geom_bodyid[geom])
        slope = (points[3:] - points[:3]) @ (jacobians[1] - jacobians[0]) / (dist or np.inf)
        move = -(dist + depth) * slope / (slope @ slope + 1e-3)
        # If the geoms cannot meet, an unbounded step would wind up a spring by many turns.
        mujoco.mj_integratePos(model, data.qpos, move / max(1, 2 * abs(move[turns]).max(initial=0)), 1)
        data.qpos[limited] = np.clip(data.qpos[limited], low + 0.01 * (high - low), high - 0.01 * (high - low))
