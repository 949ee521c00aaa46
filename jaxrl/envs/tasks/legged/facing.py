"""Finds which axes of a robot's base point up and forward. Most files have z and x, but those from CAD often differ."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from jaxrl.config.errors import ConfigError
from jaxrl.envs.tasks.legged import symmetry
from jaxrl.envs.tasks.legged.skeleton import Leg, Skeleton, mean_length

AXES = dict(zip(("x", "y", "z", "-x", "-y", "-z"), np.r_[np.eye(3), -np.eye(3)], strict=True))


def upright(up: str, forward: str) -> np.ndarray:
    """Returns the base's quaternion when the robot stands and faces along the world's x."""
    if AXES[up] @ AXES[forward]:
        raise ConfigError(f"env.forward={forward} lies along the base's {up}, which is up: change it, or give env.up")
    axes = [AXES[forward], np.cross(AXES[up], AXES[forward]), AXES[up]]
    return np.array(Rotation.from_matrix(axes).as_quat(canonical=True, scalar_first=True)) + 0.0


def up_of(skeleton: Skeleton) -> str:
    """Returns the axis that is up in the file's standing keyframe, or else in its zero pose."""
    first = skeleton.model.jnt_qposadr[skeleton.scene.free_joint]
    quaternion = [*skeleton.standing_keys(), skeleton.model.qpos0][0][first + 3 : first + 7]
    return _nearest(Rotation.from_quat(quaternion, scalar_first=True).as_matrix()[2])


def level_axis(up: str) -> str:
    return "y" if up.endswith("x") else "x"


def forward_of(skeleton: Skeleton, legs: Sequence[Leg], up: str, efforts: np.ndarray) -> str:
    """Returns `level_axis`, unless the robot's mirror or its knees show that this points to a side."""
    usual = level_axis(up)
    other = _nearest(np.cross(AXES[up], AXES[usual])).removeprefix("-")
    is_leg = np.isin(skeleton.driven, [joint for leg in legs for joint in leg.joints])
    joints, has_mirror = np.array(skeleton.driven)[is_leg].tolist(), {}
    for axis in (usual, other):
        skeleton.upright = upright(up, axis)
        skeleton.at(skeleton.references()[0])
        has_mirror[axis] = bool(symmetry.of_pose(skeleton, joints, mean_length(legs), efforts[is_leg]))
    reaches = np.array([skeleton.lowest(leg.foot) - skeleton.hip(leg) for leg in legs])
    hangs = (-reaches[:, 2] > 2 * np.linalg.norm(reaches[:, :2], axis=1)).all()
    along, across = np.square(skeleton.data.xaxis[joints, :2]).sum(axis=0)
    if not (has_mirror[other] and (not has_mirror[usual] or (hangs and across > 1.3 * along))):
        return usual
    foot = skeleton.in_world(legs[0].foot, skeleton.sole(legs[0])).mean(axis=0) - skeleton.data.xpos[legs[0].foot]
    return f"-{other}" if len(legs) == 2 and foot[0] < -0.01 * legs[0].length else other  # Toes point forward.


def _nearest(direction: np.ndarray) -> str:
    return max(AXES, key=lambda name: AXES[name] @ direction)
