"""The env that `playground/NAME` stands for."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct
from gymnasium import spaces

from jaxrl.config import options
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import internal
from jaxrl.envs.adapters.playground import library
from jaxrl.envs.adapters.playground.dataflow import Named, group, named
from jaxrl.envs.adapters.playground.stand_ins import Arrays
from jaxrl.envs.adapters.playground.task import POSE, WHOLE, Task
from jaxrl.envs.base import TimeStep
from jaxrl.envs.simulated import Simulated
from jaxrl.envs.wrappers.jax_wrapper import repeated
from jaxrl.physics import backends, models
from jaxrl.physics.base import STATE, Physics, PhysicsState

_LASTING = ("info_curriculum_id",)
"""What outlives an episode. In Playground's own training all of `info` does, and only this curriculum relies on it."""


class PlaygroundState(struct.PyTreeNode):
    task: Arrays
    model: Arrays
    """The episode's own values of the model's randomised fields."""
    steps: jax.Array


class PlaygroundEnv(Simulated):
    """One of Playground's tasks. Each episode starts from its own call of the task's `reset`, with a new `info`."""

    task: Task = internal()
    episode_length: int = internal()
    action_repeat: int = internal()
    unread: tuple[str, ...] = internal(())
    """The given keys of the task's config that it never reads."""

    _resets_slowly = True

    def idle_settings(self) -> dict[str, str]:
        return dict.fromkeys(self.unread, "with these settings, since Playground's task never reads it: remove it")

    @property
    def model(self) -> mujoco.MjModel:
        return self.task.model

    @property
    def substeps(self) -> int:
        """Counts all the repeats of an action. The back end is built for one."""
        return self.task.substeps * self.action_repeat

    @property
    def observation_space(self) -> spaces.Space:
        boxes = {name: spaces.Box(-np.inf, np.inf, like.shape) for name, like in group(self.task.shapes, "obs").items()}
        return boxes[WHOLE] if WHOLE in boxes else spaces.Dict(dict(boxes))

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-1, 1, self.task.shapes["action", WHOLE].shape)

    def choose_physics(self, backend: str, platform: str | None = None) -> backends.Choice:
        return _choice(self.task, self.task.substeps, backend, platform)

    def reset(self, key: jax.Array) -> tuple[PlaygroundState, Any]:
        first = self._method("reset")(named(key={WHOLE: jax.random.key_data(key)}))
        state = PlaygroundState(group(first, "state") | self._lasting(), group(first, "model"), jnp.int32(0))
        return state, _obs(first)

    def step(self, key: jax.Array, state: PlaygroundState, action: jax.Array) -> tuple[PlaygroundState, TimeStep]:
        return repeated(self, self._one_step, self.action_repeat, key, state, action)

    def _one_step(self, _: jax.Array, state: PlaygroundState, action: jax.Array) -> tuple[PlaygroundState, TimeStep]:
        """Steps the task, which draws its random numbers from a key in its own state."""
        given = named(state=state.task, model=state.model, action={WHOLE: jnp.asarray(action, jnp.float32)})
        after, steps = self._method("step")(given), state.steps + 1
        reward, done = after["outcome", "reward"], after["outcome", "done"]
        timestep = TimeStep(_obs(after), reward, done, steps >= self.episode_length, group(after, "metrics"))
        return PlaygroundState(group(after, "state"), state.model, steps), timestep

    def _lasting(self) -> Arrays:
        """Returns what a new episode keeps of the last one's state, if that is the state of one instance."""
        last = self._last(PlaygroundState)
        names = [name for name in _LASTING if ("state", name) in self.task.shapes]
        return {name: last.task[name] for name in names if last and not last.steps.shape and name in last.task}

    @property
    def _step_counter(self) -> tuple[type, int]:
        return PlaygroundState, self.episode_length

    @property
    def _steps_counted(self) -> int:
        return self.action_repeat

    def _loses_curriculum(self) -> bool:
        return any(("state", name) in self.task.shapes for name in _LASTING) and not self._lasting()

    def pose(self, state: PlaygroundState) -> Arrays:
        """Returns the fields of MjData that a render of the state needs."""
        return {field: state.task[name] for field, name in POSE.items() if name in state.task}

    def _method(self, name: str) -> Callable[[Named], Named]:
        platform = self._placement.platform if self._placement else jax.default_backend()
        return _method_on(self.task, name, self.physics, platform)


def settings_of_task(name: str) -> dict[str, Any]:
    """Returns each `env.KEY` that the task takes, with its default."""
    entry = library.entry(name)
    from jaxrl.envs.adapters.playground import settings  # It needs a package that comes with Playground.

    return settings.usable(settings.defaults(entry))


def make(name: str, given: dict[str, Any]) -> PlaygroundEnv:
    """Makes `playground/NAME`. Each option is `randomize` or a key of the task's config."""
    entry = library.entry(name)
    from jaxrl.envs.adapters.playground import settings

    defaults = settings.defaults(entry)
    chosen = settings.parsed(defaults, settings.flat(given))
    values = defaults | chosen
    if (randomized := values.pop(settings.RANDOMIZE)) and entry.randomize is None:
        raise ConfigError(f"Playground has no domain randomisation for {name}: remove env.{settings.RANDOMIZE}")
    if (description := repr((name, values, randomized))) not in _BUILT:
        config = settings.Config(options.nested(values))
        try:
            _BUILT[description] = _built(entry, config, randomized), config
        except ConfigError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError, AssertionError) as error:
            listed = "".join(f" env.{key}={value}" for key, value in chosen.items())
            raise ConfigError(
                f"Playground's {name} cannot be built{' with' * bool(chosen)}{listed}: {' '.join(str(error).split())}."
                " If a file of the robot is missing, install its meshes again"
            ) from error
    task, config = _BUILT[description]
    lengths = {"episode_length": config.episode_length, "action_repeat": config.action_repeat}
    unread = tuple(key for key in chosen if key != settings.RANDOMIZE and not config.was_read(key))
    return PlaygroundEnv(task=task, unread=unread, **lengths)


_BUILT: dict[str, tuple[Task, Any]] = {}
"""Each task that was built, with its config. Envs with equal settings share one, and so share compiled programs."""


def _built(entry: library.Entry, config: Any, randomized: bool) -> Task:
    with jax.core.eval_context(), jax.enable_x64(False), models.quietly(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Task(entry.build(config=config), entry.randomize if randomized else None)


@functools.cache
def _choice(task: Task, substeps: int, backend: str, platform: str | None) -> backends.Choice:
    """Loads a back end. Each call of `backends.load` would hash the model again, with all its meshes."""
    return backends.load(task.model, substeps, backend, platform, task.reads, given=task.given)


@functools.cache
def _method_on(task: Task, method: str, physics: Physics, platform: str) -> Callable[[Named], Named]:
    """Returns the task's `reset` or `step` on a back end."""
    return jax.jit(functools.partial(getattr(task, method), functools.partial(_simulate, task, physics, platform)))


def _simulate(task: Task, physics: Physics, platform: str, count: int, fields: Arrays) -> Arrays:
    """Takes `count` physics steps. Only a reset that lets the robot settle asks for more than a step's."""
    ctrl, given = fields["ctrl"], {name: fields[name] for name in task.given}
    state = PhysicsState(*(jnp.asarray(fields[name], jnp.float32) for name in STATE))
    if count == 0:
        return physics.forward(state, ctrl, given)
    rounds, last = divmod(count - 1, task.substeps)
    if rounds:
        state = jax.lax.fori_loop(0, rounds, lambda _, state: physics.step(state, ctrl, given)[0], state)
    if last + 1 != task.substeps:
        physics = _choice(task, last + 1, physics.name, platform).physics
    state, derived = physics.step(state, ctrl, given)
    return {name: getattr(state, name) for name in STATE} | derived


def _obs(values: Named) -> Any:
    parts = group(values, "obs")
    return parts.get(WHOLE, parts)
