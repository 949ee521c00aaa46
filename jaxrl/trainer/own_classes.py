"""Finds what a user's env or algorithm has, or lacks, that its author may count on and that a run would pass over."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gymnasium import spaces

from jaxrl import configurable
from jaxrl.config import sb3_names
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import settings_of
from jaxrl.config.preset import family_of
from jaxrl.config.settings import RunSettings
from jaxrl.configurable import subclasses
from jaxrl.envs import loading
from jaxrl.envs.adapters.gymnasium import conversion
from jaxrl.envs.mujoco.mujoco_task import MujocoTask
from jaxrl.envs.wrappers import wrapping
from jaxrl.loop import dependence

if TYPE_CHECKING:
    from jaxrl.trainer.plan import Population


def check(env: loading.AnyEnv, new: bool, population: "Population | None" = None) -> None:
    """Checks the env, and the algorithm if it is in a run. A stored run, which is not `new`, goes on as it was."""
    env = wrapping.taken_apart(env)[0]
    for problem in _misnamed_settings(population) if population else ():
        if new:
            raise ConfigError(problem)
        warnings.warn(problem, stacklevel=1)
    if new and population and configurable.settings(population.algo).get("symmetry", "off") != "off":
        check_inherited_mirror(env)
    if new and loading.on_host(env) and not loading.pool_size(env):
        _check_first_observation(env)


def check_inherited_mirror(env: Any) -> None:
    """Refuses a task that overrides `observe`, and inherits a `mirror_obs` which was written for another one."""
    if not (isinstance(env, MujocoTask) and getattr(env, "mirror_obs", None)):
        return
    cls, owner = type(env), subclasses.definers(type(env), "mirror_obs")[0]
    if getattr(owner, "observe", None) not in (None, MujocoTask.observe, cls.observe):
        parent = next(one for one in cls.__bases__ if issubclass(one, owner))
        raise ConfigError(
            f"{cls.__name__} overrides `observe`, so the mirror that it inherits may not fit: define its own"
            f" `mirror_obs`, or write `mirror_obs = {parent.__name__}.mirror_obs` if that still holds, or"
            " `mirror_obs = mirror_action = None` for no mirror"
        )


def _misnamed_settings(population: "Population") -> Iterator[str]:
    """Finds a value under a name such as `learning_rate` or `num_envs`, which looks like a setting and is none.

    A float field of that name is the class's own if a trace shows that the algorithm reads it. No trace shows a field
    of another type, so it is enough that the class has methods. In a variant of ours, the run's names stay the run's.
    """
    cls, own = type(population.algo), settings_of(type(population.algo))
    ours = settings_of(subclasses.nearest_of_ours(cls))
    valid = {*ours, *settings_of(RunSettings)}

    def is_own(name: str) -> bool:
        if name in own and own[name].kind is float:
            start = population.start(population.members[0])
            return f"algo.{name}" not in dependence.never_read(start, population.device)
        is_declared = any(name in inspect.get_annotations(parent) for parent in cls.__mro__)
        is_the_runs = name in settings_of(RunSettings) and family_of(cls)
        return is_declared and subclasses.has_own_methods(cls) and not is_the_runs

    for parent in subclasses.own_classes(cls):
        for name in sorted(vars(parent).keys() - ours.keys()):
            meant = name if name in settings_of(RunSettings) else sb3_names.hint(name, valid)
            is_value = isinstance(vars(parent)[name], int | float | str | tuple | list | dict)
            if meant in valid and is_value and not is_own(name):
                where = "in the class" if meant in ours else "as a setting of the run"
                yield (
                    f"jaxrl does not read {parent.__name__}.{name}: set `{meant}` {where}. If only your own methods"
                    " read it, rename it"
                )


def _check_first_observation(env: Any) -> None:
    """Finds keys that the space lacks, and floats for bytes, before anything is compiled."""
    has_bytes = any(part.dtype == "uint8" for part in env.host.layout.parts)
    if not (has_bytes or isinstance(env.observation_space, spaces.Dict | spaces.Tuple)):
        return
    with contextlib.closing(env.host.make()) as instance:
        result = instance.reset(seed=0)
    with contextlib.suppress(LookupError, TypeError):  # The run itself says what is wrong with such a result.
        env.host.layout.refuse_undeclared(result[0])
    if has_bytes:
        conversion.stacked(env.host.layout, [conversion.of_reset(env.host.layout, result)])
