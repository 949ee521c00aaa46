"""Adds a translucent copy of a robot to a model, only to be shown: as the pose that the robot should have."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jaxrl.envs.mujoco.task_data import Data
from jaxrl.physics import models

_COLOUR, _PREFIX = (0.2, 0.85, 0.45, 0.35), "ghost/"


class Ghost(NamedTuple):
    """The free `body` of the `source`, shown in the `scene`.

    `qpos` takes the task's data and the scene's `qpos` in the world, and returns the source's.
    """

    scene: mujoco.MjSpec
    source: mujoco.MjSpec
    body: str
    qpos: Callable[[Data, np.ndarray], Any]


def added(ghost: Ghost) -> tuple[mujoco.MjModel, Callable[[Data, np.ndarray], np.ndarray]]:
    """Returns the scene with the ghost, and a function like `ghost.qpos` for that model."""
    scene, source = ghost.scene.copy(), ghost.source.copy()
    own = models.compiled(source)
    for part in (*source.pairs, *source.cameras, *source.lights, *source.actuators):
        source.delete(part)
    for geom in source.body(ghost.body).find_all("geom"):
        geom.material, geom.rgba, geom.contype, geom.conaffinity = "", _COLOUR, 0, 0
    scene.worldbody.add_frame().attach_body(source.body(ghost.body), _PREFIX, "")
    ends, joints = (
        np.append(own.jnt_qposadr, own.nq),
        np.flatnonzero(own.body_rootid[own.jnt_bodyid] == own.body(ghost.body).id),
    )
    entries = slice(ends[joints[0]], ends[joints[-1] + 1])
    return models.compiled(scene), lambda data, qpos: np.concatenate([qpos, ghost.qpos(data, qpos)[entries]])
