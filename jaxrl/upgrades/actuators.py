"""Gives the task of a run that was stored in format 3 or before the actuators that its policy was trained with.

`add_motors` and `add_servos` then drove every hinge and slide, and `max_force` took the place of each joint's limit.
"""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import Rule, Setting
from jaxrl.configurable.tracing import is_ours
from jaxrl.envs.base import Env
from jaxrl.envs.mujoco import driven
from jaxrl.envs.mujoco.mujoco_task import MujocoTask
from jaxrl.physics import models
from jaxrl.upgrades.settings import ACTUATORS

Install = Callable[[mujoco.MjSpec, driven.Plan], None]
_Made = tuple[Any, dict[str, Any]]

_SETTING = Setting(str, "false", Rule(choices=("auto", "true", "false")))
_IS_WANTED = contextvars.ContextVar("former actuators", default=False)


class _Changed(NamedTuple):
    """A spec that got other actuators than it formerly would have."""

    spec: mujoco.MjSpec
    actuators: list[Any]
    former_limits: list[driven.Limits]
    install: Install


_CHANGED: list[_Changed] = []
"""A model that is built as its module is imported cannot be built again, so its actuators are exchanged afterwards."""


def drive(spec: mujoco.MjSpec, max_force: float | None, install: Install) -> None:
    """Installs the default actuators: today's, or the former ones while a stored run's task makes its model."""
    former = _plan(spec, max_force)
    plan = former if _IS_WANTED.get() else driven.plan(spec, max_force, None)
    is_same = plan.drives == former.drives and len(plan.replaced) == len(former.replaced)
    install(spec, plan)
    if not is_same:
        _CHANGED.append(_Changed(spec, _described(spec), [one.limits for one in former.drives], install))


def made_with(make: Callable[[Mapping[str, Any]], _Made], values: Mapping[str, Any]) -> _Made:
    """Calls `make` with the env's other settings, and carries out this one. It is stored only if it has an effect."""
    name = ACTUATORS.removeprefix("env.")
    asked = _SETTING.parse(ACTUATORS, str(values.get(name, "false")).lower())
    env, stored = make({key: value for key, value in values.items() if key != name})
    former = env if asked == "false" else _restored(env)
    if former is env and asked == "true":
        raise ConfigError(f"{ACTUATORS} has no effect, since this env's actuators are as they always were: remove it")
    return former, stored if former is env else stored | {name: "auto"}


def _plan(spec: mujoco.MjSpec, max_force: float | None) -> driven.Plan:
    joints = driven.hinges_and_slides(spec)
    given = {}
    for old in spec.actuators:
        is_motor = old.biastype == mujoco.mjtBias.mjBIAS_NONE
        force = np.abs(old.forcerange).max() or is_motor * np.abs(old.gainprm[0] * old.ctrlrange).max()
        if old.trntype == mujoco.mjtTrn.mjTRN_JOINT and force:
            given[old.target] = force * abs(old.gear[0])
    forces = [float(max_force or given.get(one.name, np.abs(one.actfrcrange).max()) or np.inf) for one in joints]
    return driven.Plan(
        [driven.Drive(*pair) for pair in zip(joints, [(-f, f) for f in forces], strict=True)], spec.actuators
    )


def _restored(env: Any) -> Any:
    """Returns the env with the former actuators, also in the tasks that it holds, or itself if none differ."""
    if isinstance(env, MujocoTask):
        return env if is_ours(env) else _restored_task(env)
    if not isinstance(env, Env):
        return env
    fields = {field.name: getattr(env, field.name) for field in dataclasses.fields(env)}
    shared = {name: one for cls in type(env).__mro__[::-1] for name, one in vars(cls).items() if name not in fields}
    fields, shared = (
        {name: former for name, one in held.items() if (former := _restored(one)) is not one}
        for held in (fields, shared)
    )
    env = _with_attributes(env, shared) if shared else env
    return env.replace(**fields) if fields else env


def _restored_task(task: MujocoTask) -> MujocoTask:
    today = None
    # Today's model is built first, so that a builder which caches its result never keeps the former one. It may fail,
    # as the task's code looks up an actuator that it no longer gets, or as ours cannot tell which joints are driven.
    with contextlib.suppress(ValueError, LookupError, AttributeError):
        today = models.digest(task.model)
    former = _as(_building_formerly(type(task)), task)
    if models.digest(former.model) != today:
        return former
    for changed in _CHANGED:
        with contextlib.suppress(ValueError), models.quietly():
            if models.digest(changed.spec.copy().compile()) == today:
                break
    else:
        return task
    spec = changed.spec.copy()
    joints = driven.hinges_and_slides(spec)
    if _described(spec) != changed.actuators or len(joints) != len(changed.former_limits):
        raise ConfigError(
            f"the run is from a release in which add_motors and add_servos drove every joint, so the model of"
            f" {type(task).__name__} must be built again: build it in the hook `make_model`"
        )
    changed.install(spec, driven.Plan(list(map(driven.Drive, joints, changed.former_limits)), spec.actuators))
    model = models.compiled(spec)
    return _with_attributes(task, {"model": property(lambda _: model)})


@functools.cache
def _building_formerly(cls: Any) -> Any:
    def model(self: MujocoTask) -> mujoco.MjModel:
        token = _IS_WANTED.set(True)
        try:
            return super(subclass, self).model
        finally:
            _IS_WANTED.reset(token)

    subclass = _subclass(cls, {"model": property(model)})
    return subclass


def _with_attributes(env: Any, attributes: dict[str, Any]) -> Any:
    return _as(_subclass(type(env), attributes), env)


def _subclass(cls: Any, attributes: dict[str, Any]) -> Any:
    """JAX and the cache of models tell it from the class itself by its type."""
    return type(cls)(cls.__name__, (cls,), {**attributes, "__module__": cls.__module__})


def _as(cls: Any, env: Any) -> Any:
    other = object.__new__(cls)
    vars(other).update(vars(env))
    return other


def _described(spec: mujoco.MjSpec) -> list[Any]:
    arrays = ("gear", "gainprm", "biasprm", "dynprm", "ctrlrange", "forcerange")
    return [(one.target, *(getattr(one, name).tolist() for name in arrays)) for one in spec.actuators]
