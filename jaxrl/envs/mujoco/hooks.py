"""The optional methods of a MuJoCo task, and the decorator with which a task overrides one.

A method counts only if it is marked. So a task may have a field or a helper with a hook's name, as one that is older
than the hook may, and a misspelt hook is an error.
"""

import inspect
import os
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import mujoco

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.configurable import subclasses
from jaxrl.envs.mujoco.task_data import Data, Notes

Method = TypeVar("Method", bound=Callable[..., Any])
_MARK = "_is_task_hook"


def hook(method: Method) -> Method:
    """Marks a method of a `MujocoTask` as overriding the hook of the same name."""
    if not inspect.isfunction(method):
        raise ConfigError(f"@hook takes a plain method, not a {type(method).__name__}")
    setattr(method, _MARK, True)
    return method


class Hooks:
    """What a `MujocoTask` may override with `@hook`, in the order in which an episode calls them."""

    @hook
    def make_model(self) -> mujoco.MjSpec | mujoco.MjModel | str | os.PathLike[str]:
        """Returns the model: an MjSpec, an MjModel, or the path of an MJCF or URDF file. By default it is `model_file`.

        It is called once for each combination of the task's static settings. Float settings are traced, so it cannot
        read those.
        """
        return self.model_file  # type: ignore[attr-defined]

    @hook
    def carries_reads(self) -> bool:
        """Returns whether the data at the start of an episode or a step has the fields in `reads`.

        If not, only the data after a step has them, and `observe` must take what it needs from the notes. A reset then
        makes no call to the physics. That is faster, since a batch of envs computes a reset in every step.
        """
        return True

    @hook
    def action_delay(self) -> tuple[int, int]:
        """Returns the least and the most env steps by which an action reaches `control` late.

        Each episode draws its own delay. Until the first action arrives, the one nearest to zero stands in for it.
        """
        return 0, 0

    @hook
    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        """Returns the task's own state for a new episode, such as a command or this episode's random factors.

        `last` is the data with which this env's previous episode ended, or None for its first. A curriculum reads it.
        """
        return {}

    @hook
    def place(self, qpos: jax.Array, notes: Notes) -> jax.Array:
        """Returns the first `qpos`, moved from where `start` put it to where the notes say that the episode begins."""
        return qpos

    @hook
    def fields(self, notes: Notes) -> Mapping[str, Any]:
        """Returns this env's own values of fields of the model, such as "dof_damping" or "opt.gravity".

        It may also give `mocap_pos`, `mocap_quat`, `xfrc_applied`, `qfrc_applied` and `eq_active`. It is called for
        each reset and each step, and each value is a whole array, shaped as in MuJoCo.
        """
        return {}

    @hook
    def control(self, data: Data, action: jax.Array) -> jax.Array | Mapping[str, Any]:
        """Returns the `ctrl` to hold for this step. Override `action_space` too, if the actions have other bounds.

        It may instead return a dictionary, with `ctrl` and anything that `fields` can give. Those values win over the
        ones from `fields`.
        """
        return action

    @hook
    def next_notes(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        """Returns the notes that this step changes. `reward` sees the old values in `before`, the new in `after`."""
        return {}

    @hook
    def add_noise(self, key: jax.Array, data: Data, obs: Any) -> Any:
        """Returns the observation with noise. A part that only the critic sees can stay exact."""
        return obs

    @hook
    def truncated(self, data: Data) -> jax.Array | bool:
        """Returns whether to cut the episode short through no fault of the policy, as at the edge of the terrain."""
        return False

    @hook
    def metrics(self, before: Data, after: Data) -> Mapping[str, Any]:
        """Returns scalars to log as `env/NAME`, beside the reward's terms."""
        return {}


NAMES = tuple(name for name, value in vars(Hooks).items() if hasattr(value, _MARK))


def bound(task: Hooks, name: str) -> Callable[..., Any]:
    """Returns the task's hook. It passes over whatever has that name and is not marked."""
    return types.MethodType(next(_marked(type(task), name)), task)


def is_overridden(task: Hooks, name: str) -> bool:
    return next(_marked(type(task), name)) is not vars(Hooks)[name]


def check_subclass(cls: type) -> None:
    """Refuses a marked method that fits no hook."""
    for name, method in vars(cls).items():
        if not inspect.isfunction(method):
            continue
        if hasattr(method, _MARK) and name not in NAMES:
            if name in ("observe", "reward", "terminated", "start"):
                continue  # These need no mark, and one does no harm.
            raise unknown(f"hook in {cls.__name__}", name, NAMES)
        if name not in NAMES:
            continue
        wanted = _arguments(name)
        if hasattr(method, _MARK) and not _takes(method, wanted):
            raise ConfigError(f"the hook {cls.__name__}.{name} must take ({', '.join(wanted)})")


def unmarked(cls: type) -> Iterator[str]:
    """Names each method of the user's that would fit a hook, but lacks its mark and so is never called."""
    for name in NAMES:
        owner = next((own for own in subclasses.own_classes(cls) if name in vars(own)), None)
        method = vars(owner)[name] if owner else None
        is_plain = inspect.isfunction(method) and not hasattr(method, _MARK)
        if owner and is_plain and _takes(method, _arguments(name)) and not subclasses.mentions(cls, name):
            yield (
                f"{owner.__name__}.{name} is not called by MujocoTask: if it is meant as the hook, mark it with"
                " @jaxrl.tasks.hook, and otherwise rename it"
            )


def uncover_mixins(cls: type) -> None:
    """Lets a task see an attribute of a later parent, where the default of a hook with that name would hide it."""
    for name in NAMES:
        owners = [parent for parent in cls.__mro__ if name in vars(parent)]
        theirs = [parent for parent in owners if not parent.__module__.startswith("jaxrl.")]
        if theirs and theirs[0] is not owners[0] and owners[0] is not cls:
            setattr(cls, name, vars(theirs[0])[name])


def _marked(cls: type, name: str) -> Iterator[Callable[..., Any]]:
    found = (vars(parent).get(name) for parent in cls.__mro__)
    return (one for one in found if inspect.isfunction(one) and hasattr(one, _MARK))


def _arguments(name: str) -> list[str]:
    return list(inspect.signature(vars(Hooks)[name]).parameters)


def _takes(method: Any, arguments: list[str]) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True
