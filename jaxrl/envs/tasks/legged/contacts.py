"""Finds which of a robot's geoms touch as it stands or moves, and what C MuJoCo gives each of those contacts."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.envs.tasks.legged.anatomy import Anatomy
from jaxrl.physics import models

Pair = tuple[int, int]
Surface = dict[str, Any]
"""The arguments of a pair that makes the same contact."""

_NEAR_THE_FLOOR = 0.02
"""This is a share of a leg's length."""
_FEWEST_POSES, _MOST_POSES, _MOST_PAIRS = 500, 4000, 24
_ASTRAY = 0.25
"""A policy would learn to swing one leg through the other, so they meet if joints that are off by this let them."""


@dataclasses.dataclass(frozen=True, eq=False)
class Touching:
    """Geoms by their numbers in the scene."""

    floor: dict[int, Surface]
    each_other: dict[Pair, Surface]


def of_feet(known: Anatomy) -> Touching:
    """Presses the feet into the ground."""
    model = known.scene.model
    waiting, found = {model.body(name).id for name in known.settings.feet}, dict[int, Surface]()
    for depth in (0.015, 0.05, 0.15):  # The later ones are for feet that the pose leaves a little higher.
        pressed = _pressed(known, depth * known.leg_length)
        bodies = {geom: model.body_weldid[model.geom_bodyid[geom]] for geom in pressed}
        toes = {body for body in bodies.values() if model.body_weldid[model.body_parentid[body]] in waiting}
        found |= {geom: pressed[geom] for geom, body in bodies.items() if body in waiting | toes}
        waiting -= set(bodies.values())
    if waiting:
        name = model.body(min(waiting)).name
        raise ConfigError(f"{name!r} is off the ground as the robot stands: change env.pose or env.feet")
    return Touching(found, {})


def of_motion(known: Anatomy, qpos: np.ndarray, lowest: np.ndarray) -> Touching:
    """Adds what touches in these poses. `lowest` is how low each of the scene's colliders gets in them."""
    scene, floor, data = known.scene, of_feet(known).floor, mujoco.MjData(known.scene.model)
    data.qpos = known.qpos
    mujoco.mj_kinematics(scene.model, data)
    for geom in np.array(scene.colliders)[lowest < _NEAR_THE_FLOOR * known.leg_length].tolist():
        pressed = _pressed(known, data.geom_xpos[geom, 2] - scene.ground_height)
        floor |= {geom: pressed[geom]} if geom in pressed else {}
    robot = set(np.flatnonzero(scene.model.body_rootid[scene.model.geom_bodyid] == scene.base))
    poses = qpos[np.linspace(0, len(qpos) - 1, np.clip(len(qpos), _FEWEST_POSES, _MOST_POSES)).round().astype(int)]
    astray, angles = poses.copy(), [scene.model.joint(name).qposadr[0] for name in known.settings.joints]
    astray[:, angles] += np.random.default_rng(0).uniform(-_ASTRAY, _ASTRAY, (len(poses), len(angles)))
    legs = _legs_of_geoms(known)
    of_legs = _commonest(known, astray, lambda first, second: 0 <= legs[first] != legs[second] >= 0)
    own = _commonest(known, poses, lambda *pair: set(pair) <= robot)
    return Touching(floor, dict(own[:_MOST_PAIRS] + of_legs[: _MOST_PAIRS // 2]))


def capsule_for(model: mujoco.MjModel, geom: int) -> dict[str, Any]:
    """Returns the arguments of a capsule that fills the box around a geom, in the frame of the geom's body."""
    centre, sizes = model.geom_aabb[geom].reshape(2, 3)
    radius, axes = np.sort(sizes)[:2].mean(), np.zeros(9)
    mujoco.mju_quat2Mat(axes, model.geom_quat[geom])
    half = np.eye(3)[sizes.argmax()] * max(sizes.max() - radius, 1e-3 * radius)
    ends = model.geom_pos[geom] + np.array([centre - half, centre + half]) @ axes.reshape(3, 3).T
    return {"type": mujoco.mjtGeom.mjGEOM_CAPSULE, "size": [radius, 0, 0], "fromto": ends.ravel()}


def _legs_of_geoms(known: Anatomy) -> np.ndarray:
    """Returns for each geom the number of the one foot that hangs from it, or -1."""
    model = known.scene.model
    carried = np.zeros((model.nbody, len(known.settings.feet)), bool)
    for number, name in enumerate(known.settings.feet):
        body = model.body(name).id
        while body:
            carried[body, number], body = True, model.body_parentid[body]
    return np.where(carried.sum(axis=1) == 1, carried.argmax(axis=1), -1)[model.body_weldid[model.geom_bodyid]]


def _commonest(known: Anatomy, poses: np.ndarray, counts: Callable[[int, int], Any]) -> list[tuple[Pair, Surface]]:
    """Returns the pairs that count and that touch in these poses, with the most frequent first."""
    data, seen, surfaces = mujoco.MjData(known.scene.model), collections.Counter[Pair](), dict[Pair, Surface]()
    for pose in poses:
        found = {pair: one for pair, one in _contacts(known.scene.model, data, pose).items() if counts(*pair)}
        seen.update(found.keys())
        surfaces.update(found)
    return [(pair, surfaces[pair]) for pair, _ in seen.most_common()]


def _pressed(known: Anatomy, depth: float) -> dict[int, Surface]:
    """Returns the geoms that meet the ground when the standing robot is lowered."""
    scene, qpos = known.scene, known.qpos.copy()
    qpos[scene.model.jnt_qposadr[scene.free_joint] + 2] -= depth
    found = _contacts(scene.model, mujoco.MjData(scene.model), qpos)
    return {sum(pair) - scene.ground: surface for pair, surface in found.items() if scene.ground in pair}


def _contacts(model: mujoco.MjModel, data: mujoco.MjData, qpos: np.ndarray) -> dict[Pair, Surface]:
    data.qpos = qpos
    with models.quietly():
        mujoco.mj_fwdPosition(model, data)
    return {
        (int(contact.geom1), int(contact.geom2)): {"condim": contact.dim, "margin": contact.includemargin, "gap": 0}
        | {name: np.array(getattr(contact, name)) for name in ("friction", "solref", "solreffriction", "solimp")}
        for contact in data.contact
    }
