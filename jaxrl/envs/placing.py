"""Puts an env on a physics back end, also where the simulated env is somewhere inside a user's wrapper.

A wrapper may hold its task in a field, a class attribute or a global, or make it anew in each call. So tasks are found
by tracing the wrapper's `reset`, and they get their back end from a block around each of its methods.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax

from jaxrl.envs.base import Env
from jaxrl.envs.simulated import Placement, Simulated, placed
from jaxrl.envs.wrappers.jax_wrapper import Wrapped, bare
from jaxrl.physics import backends, models


def simulated_in(env: Any) -> list[Simulated]:
    """Returns the env itself if it is simulated, and otherwise each simulated env that it uses."""
    env = bare(env)
    if isinstance(env, Simulated):
        return [env]
    if not isinstance(env, Env) or type(env).__module__.startswith("jaxrl."):
        return []
    if found := getattr(env, "_simulated_inside", None):
        return list(found)
    # C MuJoCo needs no compiling. If `reset` fails, the check of the env's interface says why.
    with placed(Placement("mujoco", "cpu")) as seen, contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        jax.eval_shape(lambda: env.reset(jax.random.key(0)))
    return seen


def place(env: Any, physics: str, platform: str) -> tuple[Any, list[backends.Choice]]:
    """Returns the env on the run's physics, and the choice for each simulated env in it. It may compile a kernel."""
    if isinstance(env, Wrapped):
        inner, choices = place(env.inner, physics, platform)
        return env.replace(inner=inner), choices
    tasks = simulated_in(env)
    if not tasks:
        return env, []
    placement = Placement(physics, platform, tuple(revision for task in tasks for revision in task._revisions))
    with placed(placement):
        choices = [task.physics_for(placement) for task in tasks]
    placement = placement._replace(digests=tuple(models.digest(choice.physics.model) for choice in choices))
    settled = tuple(
        task.replace(backend=choice.physics.name, _own_placement=placement)
        for task, choice in zip(tasks, choices, strict=True)
    )
    if isinstance(env, Simulated):
        return settled[0], choices
    plain_class: Any = vars(type(env)).get("_plain_class") or type(env)  # It may come from an earlier run.
    wrapper = object.__new__(_subclass_within(plain_class, placement))
    vars(wrapper).update(vars(env))
    type(wrapper)._simulated_inside = settled
    return wrapper, choices


def checked_for_batch(env: Any, platform: str, envs: int) -> list[backends.Choice]:
    """Returns a new verdict on each task of a placed env that is on Warp, for calls with this many envs."""
    return [backends.for_batch(task.physics, task._variation_range, platform, envs) for task in _on_warp(env)]


def bytes_outside_jax(env: Any, envs: int) -> int:
    """Returns the memory that the physics of a placed env allocates by itself, for calls with this many envs."""
    on_warp: list[Any] = [task.physics for task in _on_warp(env)]
    return sum(physics.scratch_bytes(envs) for physics in on_warp)


def _on_warp(env: Any) -> list[Simulated]:
    inner = bare(env)
    tasks = [inner] if isinstance(inner, Simulated) else getattr(inner, "_simulated_inside", ())
    return [task for task in tasks if task.backend == "warp"]


@functools.cache
def _subclass_within(cls: Any, placement: Placement) -> Any:
    """Returns a subclass of a wrapper whose methods run within the placement. JAX tells it from others by its type."""

    def within(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **named: Any) -> Any:
            with placed(placement):
                return method(*arguments, **named)

        return call

    methods = {name: within(getattr(cls, name)) for name in ("reset", "step", "_next_episode")}
    return type(cls)(cls.__name__, (cls,), {**methods, "__module__": cls.__module__, "_plain_class": cls})
