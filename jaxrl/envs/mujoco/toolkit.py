"""The parts that MuJoCo tasks are made of. Our tasks import them from here, and users' from `jaxrl.tasks`."""

from jaxrl.config.fields import setting
from jaxrl.envs.mujoco import commands
from jaxrl.envs.mujoco.controller import Controller
from jaxrl.envs.mujoco.hooks import hook
from jaxrl.envs.mujoco.rotations import (
    about_z,
    compose,
    from_rotation_vector,
    inverse,
    rotation_vector,
    to_body,
    to_world,
    yaw,
)
from jaxrl.envs.mujoco.specs import add_floor, add_motors, add_servos, package_file, read_spec
from jaxrl.envs.mujoco.task_data import Data, Notes
from jaxrl.envs.mujoco.terms import Term, TermTask
from jaxrl.envs.mujoco.terrain import Terrain

__all__ = [  # noqa: RUF022  # Each line has one subject.
    "hook", "setting", "Data", "Notes",
    "Term", "TermTask", "Controller", "commands",
    "package_file", "read_spec", "add_floor", "add_motors", "add_servos",
    "to_body", "to_world", "yaw", "about_z", "compose", "inverse", "rotation_vector", "from_rotation_vector",
    "Terrain",
]  # fmt: skip
