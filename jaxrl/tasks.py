"""What our MuJoCo tasks are made of, for writing your own. docs/own-envs.md shows how the parts fit together."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl.config.fields import setting
from jaxrl.envs.mujoco.hooks import hook
from jaxrl.envs.mujoco.rotations import about_z, to_body, to_world, yaw
from jaxrl.envs.mujoco.specs import add_floor, add_motors, add_servos, package_file, read_spec
from jaxrl.envs.mujoco.task_data import Data, Notes
from jaxrl.envs.mujoco.terrain import Terrain

__all__ = [  # noqa: RUF022  # Each line has one subject.
    "hook", "setting", "Data", "Notes",
    "package_file", "read_spec", "add_floor", "add_motors", "add_servos",
    "to_body", "to_world", "yaw", "about_z",
    "Terrain",
    "Go1Flat", "Go1Rough",
]  # fmt: skip

if TYPE_CHECKING:
    from jaxrl.envs.tasks.go1 import Go1Flat, Go1Rough


def __getattr__(name: str) -> Any:
    """Loads the Go1 tasks on first use, since they are themselves made of this module's parts."""
    if name in ("Go1Flat", "Go1Rough"):
        return getattr(importlib.import_module("jaxrl.envs.tasks.go1"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
