"""Finds where a user's env or algorithm would not be made, or would not act, as it did in a stored run."""

import dataclasses
import warnings
from typing import Any

from jaxrl.config import options, spelling
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import free_fields_of
from jaxrl.config.request import Request, section
from jaxrl.configurable import Configurable, subclasses
from jaxrl.envs import placing
from jaxrl.envs.mujoco import hooks
from jaxrl.envs.mujoco.mujoco_task import MujocoTask

_PRIVATE_HOOKS = {
    "_carries_derived": "carries_reads",
    "_first_notes": "first_notes",
    "_placed": "place",
    "_control": "control",
    "_note": "next_notes",
    "_sense": "add_noise",
    "_strayed": "truncated",
    "_metrics": "metrics",
}
"""Up to format 4, a task could override each of these in place of its hook."""
_NEEDED_A_MARK = (*_PRIVATE_HOOKS.values(), "make_model", "action_delay", "fields")


def warn_of_dropped_fields(request: Request, kind: str, cls: Any) -> None:
    """Up to format 2, a field such as an array was not stored, so it gets its default. `kind` is `env` or `algo`."""
    runs = [origin.path for origin in request.origins if kind not in origin.given]
    if not (runs and request.format <= 2 and isinstance(cls, type) and issubclass(cls, Configurable)):
        return
    stored = {key.partition(".")[0] for key in options.unescaped(section(f"{kind}.", request.values), ())}
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    lacking = [field for field in fields if field.name in free_fields_of(cls).keys() - stored]
    if names := [f"{kind}.{field.name}" for field in lacking if spelling.is_data(spelling.default_of(field))]:
        warnings.warn(
            f"{str(runs[-1])!r} does not store {', '.join(names)}, so the defaults of {cls.__name__} are used:"
            " if it was trained with other values, give them again",
            stacklevel=1,
        )


def check_task(env: Any, run: Request) -> None:
    """Refuses a task that would silently differ from the one in this stored run, and names the edit that helps.

    The run cannot be given the old rules, since a task's own `self.metrics(...)` and our call are now the same.
    """
    for task in placing.simulated_in(env) if run.format <= 4 else ():
        if isinstance(task, MujocoTask):
            _check_hooks(type(task))
            _check_mirror(type(task), run)


def _check_hooks(task: type) -> None:
    for cls in subclasses.own_classes(task):
        for name, hook in _PRIVATE_HOOKS.items():
            if name in vars(cls) and hook not in vars(cls):
                raise ConfigError(
                    f"{cls.__name__}.{name} was a hook when this run was trained, and is no longer called: write it as"
                    f" the hook `{hook}`, with @jaxrl.tasks.hook"
                )
        for name in _NEEDED_A_MARK:
            if subclasses.definers(task, name)[0] is cls and not hooks.is_marked(vars(cls)[name]):
                raise ConfigError(
                    f"{cls.__name__}.{name} has no @hook, so it was no hook when this run was trained, and now it"
                    " would be: rename it to keep the task as it was, or mark it with @jaxrl.tasks.hook"
                )


def _check_mirror(task: type, run: Request) -> None:
    """A subclass of G1 did not inherit its mirror. Our network goes on without one, but a user's own would take it."""
    ours = subclasses.nearest_of_ours(task)
    would_take_it = run.get("resume") and run.values.get("algo.network") and run.values.get("algo.symmetry") == "auto"
    is_g1_subclass = task is not ours and ours.__name__ in ("G1Flat", "G1Rough")
    if would_take_it and is_g1_subclass and subclasses.is_built_in(subclasses.definers(task, "mirror_obs")[0]):
        raise ConfigError(
            f"{task.__name__} had no mirror when this run was trained, and now inherits one: to keep it as it was,"
            " write `mirror_obs = mirror_action = None` in it"
        )
