"""Loads a `MujocoTask`'s model, from its file or from its hook `make_model`, and checks that the task can use it."""

import copy
from typing import TYPE_CHECKING, Any

import jax
import mujoco
import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.configurable.tracing import explained
from jaxrl.envs.mujoco import centring, hooks
from jaxrl.physics import models
from jaxrl.physics.base import READABLE

if TYPE_CHECKING:
    from jaxrl.envs.mujoco.mujoco_task import MujocoTask

_MADE: dict[Any, mujoco.MjModel] = {}
"""What `make_model` gave, by the task's class, its static settings and the revision of its `model_file`."""


def load(task: "MujocoTask") -> mujoco.MjModel:
    """Returns the task's model. Within a run, its file is read as it was at the start."""
    settled = {one.path: one for one in (task._placement.revisions if task._placement else ())}
    revision = next((settled.get(one.path, one) for one in task._revisions), None)
    if hooks.is_overridden(task, "make_model"):
        return _made(task, revision)
    if revision is None:
        raise ConfigError(
            f"{type(task).__name__} has no model: set `model_file` to a path or `model` to an MjSpec or an MjModel,"
            " or write the hook `make_model`"
        )
    return models.at(revision)


def check(task: "MujocoTask") -> None:
    """Refuses a model in which nothing moves, and `reads`, `centred_axes` or pushes that it cannot have."""
    for name in set(task.reads) - set(READABLE):
        raise unknown("field in `reads`", name, READABLE)
    if not task.model.nv:
        raise ConfigError(f"{_name(task)} has no joints, so nothing in it can move: add one")
    centring.of(task.model, task.centred_axes)
    task._check_pushes()


def control_space(task: "MujocoTask") -> spaces.Box:
    model = task.model
    if not model.nu:
        raise ConfigError(
            f"{_name(task)} has no actuators, so a policy has nothing to control: add an <actuator> section"
            ' with, say, <motor joint="NAME"/>. A URDF file has none, so in the hook `make_model` return'
            " tasks.add_motors(tasks.read_spec(self.model_file)), or use tasks.add_servos"
        )
    limits = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-np.inf, np.inf])
    return spaces.Box(*limits.T.astype(np.float32))


def _made(task: "MujocoTask", revision: models.Revision | None) -> mujoco.MjModel:
    unplaced = copy.copy(task)
    vars(unplaced).update(backend="auto", _own_placement=None)
    key = jax.tree.structure(unplaced), revision

    def make(traced: "MujocoTask") -> None:
        with models.quietly(), jax.core.eval_context():
            _MADE[key] = models.compiled(traced.make_model())

    if key not in _MADE:
        # Tracing the float settings makes it an error to read one. A later value would not reach this model.
        jax.eval_shape(lambda traced: explained("`make_model`", traced, make), unplaced)
    return _MADE[key]


def _name(task: "MujocoTask") -> str:
    return f"the model {str(task.model_file)!r}" if task.model_file else f"the model of {type(task).__name__}"
