"""Puts an env on a physics back end, also where the simulated env is somewhere inside a user's wrapper.

A wrapper's tasks are those that its `reset` resets, however it holds them: in a field, a class attribute or a global,
or made anew in each call. One trace of `reset` lists them, and `Placed` gives them the run's physics in every call.
"""

import contextlib
import dataclasses
from typing import Any

import jax

from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import internal
from jaxrl.configurable.tracing import explained, is_ours, shapes_without_leaks
from jaxrl.envs.base import Env, TimeStep
from jaxrl.envs.simulated import Placement, Simulated, placed
from jaxrl.envs.wrappers.jax_wrapper import Wrapped, Wrapper, bare
from jaxrl.physics import backends, models


@dataclasses.dataclass(frozen=True)
class _Tasks:
    placement: Placement
    each: tuple[Simulated, ...] = dataclasses.field(compare=False)
    """JAX does not compare these, so a task's new float setting reuses the compiled program."""


class Placed(Wrapper):
    """A user's wrapper whose tasks run on the physics that a run has chosen."""

    tasks: _Tasks = internal()

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        with placed(self.tasks.placement):
            return self.inner.reset(key)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        with placed(self.tasks.placement):
            return self.inner.step(key, state, action)

    def next_episode(self, key: jax.Array, state: Any) -> tuple[Any, Any]:
        with placed(self.tasks.placement):
            return self.inner.next_episode(key, state)


def simulated_in(env: Any) -> list[Simulated]:
    """Returns the env itself if it is simulated, and otherwise each simulated env that its `reset` resets."""
    if isinstance(env, Wrapper):
        return list(env.tasks.each) if isinstance(env, Placed) else simulated_in(env.inner)
    if isinstance(env, Simulated):
        return [env]
    if not isinstance(env, Env) or is_ours(env):
        return []

    def reset(key: jax.Array) -> None:
        explained("the env's reset", env, lambda env: env.reset(key))

    with placed(Placement("mujoco", "cpu")) as seen:  # C MuJoCo needs no compiling.
        shapes_without_leaks("the env's reset", reset, jax.eval_shape(jax.random.key, 0))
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
    return Placed(inner=bare(env), tasks=_Tasks(placement, settled)), choices


def physics_of(env: Any) -> contextlib.AbstractContextManager[Any]:
    """Spans calls of `bare(env)`, so that its tasks have the physics that they have in `env`."""
    wrapper = _placed_in(env)
    return placed(wrapper.tasks.placement) if wrapper else contextlib.nullcontext()


def check_curricula(env: Any) -> None:
    """Refuses a wrapper that would restart a task's curriculum in every episode."""
    if not (wrapper := _placed_in(env)) or type(wrapper.inner).next_episode is not Env.next_episode:
        return

    def next_episode(key: jax.Array) -> None:
        state = wrapper.reset(key)[0]
        with placed(wrapper.tasks.placement) as seen:
            wrapper.inner.next_episode(key, state)
        for task in seen:
            if task._loses_curriculum():
                raise ConfigError(
                    f"{type(task).__name__} has a curriculum, which {type(wrapper.inner).__name__} would restart in"
                    " every episode: hold one such task in a field or a class attribute, or define"
                    " next_episode(key, state) to call the task's `next_episode` with the task's own state"
                )

    jax.eval_shape(next_episode, jax.eval_shape(jax.random.key, 0))


def checked_for_batch(env: Any, platform: str, envs: int) -> list[backends.Choice]:
    """Returns a new verdict on each task of a placed env that is on Warp, for calls with this many envs."""
    return [backends.for_batch(task.physics, task._variation_range, platform, envs) for task in _on_warp(env)]


def bytes_outside_jax(env: Any, envs: int) -> int:
    """Returns the memory that the physics of a placed env allocates by itself, for calls with this many envs."""
    on_warp: list[Any] = [task.physics for task in _on_warp(env)]
    return sum(physics.scratch_bytes(envs) for physics in on_warp)


def _on_warp(env: Any) -> list[Simulated]:
    is_placed = isinstance(bare(env), Simulated) or _placed_in(env)
    return [task for task in simulated_in(env) if task.backend == "warp"] if is_placed else []


def _placed_in(env: Any) -> Placed | None:
    inner = env.inner if isinstance(env, Wrapped) else env
    return inner if isinstance(inner, Placed) else None
