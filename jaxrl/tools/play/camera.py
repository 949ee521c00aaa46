"""Places the camera for each frame of a MuJoCo episode. The episode is over by then, so the camera can look ahead."""

from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
from scipy.ndimage import gaussian_filter1d

from jaxrl.config.errors import ConfigError

Pose = Mapping[str, np.ndarray]  # It maps the names of some fields of MjData to their values.

_SMOOTHING = 8  # The camera's path is smoothed over this many frames, or the picture would shake with each stride.


def follow(model: mujoco.MjModel, poses: Sequence[Pose], aspect: float) -> list[dict[str, Any]]:
    """Returns the fields of an MjvCamera for each pose, which follows the robot or stands still if that stays put.

    The robot is the tree of bodies with the most degrees of freedom.
    """
    data, places = mujoco.MjData(model), np.zeros((len(poses), model.ngeom, 3))
    for pose, place in zip(poses, places, strict=True):
        data.qpos = pose["qpos"]
        mujoco.mj_kinematics(model, data)
        place[:] = data.geom_xpos
    moving = model.body_weldid[model.geom_bodyid] != 0
    robot = model.body_rootid[model.geom_bodyid] == np.bincount(model.body_rootid[model.dof_bodyid]).argmax()
    if not (robot & moving).any():
        raise ConfigError("this model's moving bodies have no geoms, so there is nothing to render: give them some")
    low, high = _box(model, places, robot & moving)
    path = (low + high) / 2
    if np.ptp(path, axis=0).max() > (high - low).max():
        margin = 4 * _SMOOTHING  # The path goes on beyond its ends, or the camera would fall behind there.
        longer = np.pad(path, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
        centres = gaussian_filter1d(longer, _SMOOTHING, axis=0)[margin:-margin]
    else:
        others = _box(model, places[:1], moving)  # Also show where other bodies, such as a target, start.
        low, high = np.minimum(low, others[0]), np.maximum(high, others[1])
        centres = np.broadcast_to((low.min(axis=0) + high.max(axis=0)) / 2, path.shape)
    reach = np.maximum(high - centres, centres - low).max(axis=0)
    slope = np.tan(np.radians(model.vis.global_.fovy / 2)) * min(aspect, 1)
    view = {
        "distance": 1.1 * np.linalg.norm(reach) / slope,
        "azimuth": model.vis.global_.azimuth,
        "elevation": -15 if reach[2] > reach[1] else -35,  # What lies flat is seen from higher up.
    }
    return [{"lookat": centre, **view} for centre in centres]


def _box(model: mujoco.MjModel, places: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lowest and the highest corner of a box around the chosen geoms, in each frame."""
    radii = model.geom_rbound[chosen, None]
    return (places[:, chosen] - radii).min(axis=1), (places[:, chosen] + radii).max(axis=1)
