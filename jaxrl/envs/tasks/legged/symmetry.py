"""Finds a robot's left-right mirror from where its joints are and which way they turn."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.envs.tasks.legged.skeleton import Leg, Skeleton

_FLIP = np.array([1, -1, 1])
_NEAR, _ALIKE = 0.04, 0.1
"""The share of a leg's length by which twins may miss each other's image, and that by which their masses may differ."""


class JointMirror(NamedTuple):
    """A move of the joints by `x` has the mirror image `signs * x[twins]`."""

    twins: np.ndarray
    signs: np.ndarray

    def evened(self, move: np.ndarray) -> np.ndarray:
        return (move + self.signs * move[self.twins]) / 2


def of_pose(skeleton: Skeleton, joints: Sequence[int], length: float, efforts: np.ndarray) -> JointMirror | None:
    """Returns the mirror of these joints, if the skeleton's present pose is its own image. `efforts` are theirs."""
    model, data, joints = skeleton.model, skeleton.data, list(joints)
    bodies = model.jnt_bodyid[joints]
    middle = np.array([0, data.xanchor[joints, 1].mean(), 0])
    anchors, centres, axes = data.xanchor[joints] - middle, data.subtree_com[bodies] - middle, data.xaxis[joints]
    is_hinge, masses = model.jnt_type[joints] == mujoco.mjtJoint.mjJNT_HINGE, model.body_subtreemass[bodies]
    along = (axes * _FLIP * np.where(is_hinge, -1, 1)[:, None]) @ axes.T  # A turn is the other way round in a mirror.
    off_axis = np.linalg.norm(np.cross((anchors * _FLIP)[:, None] - anchors, axes), axis=2) * is_hinge
    apart = np.maximum(np.linalg.norm((centres * _FLIP)[:, None] - centres, axis=2), off_axis) / length
    is_alike = np.isclose(masses[:, None], masses, rtol=_ALIKE) & np.isclose(efforts[:, None], efforts, rtol=_ALIKE)
    fits = is_alike & (is_hinge[:, None] == is_hinge) & (abs(along) > 0.995) & (apart < _NEAR)
    twins, own = np.where(fits, apart, np.inf).argmin(axis=1), np.arange(len(joints))
    is_balanced = abs(data.subtree_com[skeleton.scene.base, 1] - middle[1]) < _NEAR * length
    if not (is_balanced and fits[own, twins].all() and (twins[twins] == own).all()):
        return None
    return JointMirror(twins, np.sign(along[own, twins]))


def of_feet(legs: Sequence[Leg], joints: Sequence[int], mirror: JointMirror) -> list[int]:
    """Returns for each leg the number of its twin."""
    owners = {joint: number for number, leg in enumerate(legs) for joint in leg.joints}
    moved = [next(joint for joint in leg.joints if joint in joints) for leg in legs]
    return [owners[joints[mirror.twins[joints.index(joint)]]] for joint in moved]
