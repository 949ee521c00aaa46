"""A task made of a MuJoCo model and its observation, reward and ending. It runs on every back end.

`task_model` loads the task's model, `task_physics` calls the physics, and `task_episode` keeps the state beside that.
"""

import abc
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.configurable.streams import stream_key
from jaxrl.envs.base import TimeStep
from jaxrl.envs.mujoco import hooks, task_episode, task_model, task_physics
from jaxrl.envs.mujoco.ghost import Ghost
from jaxrl.envs.mujoco.hooks import hook
from jaxrl.envs.mujoco.randomized import Randomized
from jaxrl.envs.mujoco.task_data import Data, Notes, TaskState
from jaxrl.physics import models
from jaxrl.physics.base import rest


class MujocoTask(Randomized):
    """An env on a MuJoCo model. Define `model_file`, `observe` and `reward`, and override any other hook."""

    reset_noise_scale: float = setting(0.0, "size of the noise on the start state", minimum=0)
    max_episode_steps: int = setting(1000, "the time limit", minimum=1)

    centred_axes: ClassVar[int] = 0
    """For a robot that runs far on a flat floor: how many of the first entries of `qpos` are its x and y in the world.

    Each step then starts with them at 0, since far from the origin float32 would lose the contacts' precision. All
    positions in `data` are then measured from where the robot was. Walls and the like stay where they are in the world.
    """

    reads_substeps: ClassVar[bool] = False
    """Whether `data.substeps` has the state and the fields in `reads` after every physics step of an env step."""

    def __init_subclass__(cls) -> None:
        hooks.check_marks(cls, MujocoTask)
        if isinstance(cls.model, mujoco.MjSpec):
            cls.model = models.compiled(cls.model)  # type: ignore[method-assign]
        super().__init_subclass__()

    def __post_init__(self) -> None:
        # Not as the class is defined, since a stored policy may need its network from the same module.
        hooks.check_overrides(type(self), MujocoTask)
        super().__post_init__()

    @property
    def model_file(self) -> str | os.PathLike[str]:
        """The MJCF or URDF file. A task that has a `model` or a `make_model` of its own needs none."""
        return ""

    @property
    def model(self) -> mujoco.MjModel:
        """The compiled model. A subclass may set it to an MjModel or an MjSpec."""
        return task_model.load(self)

    @property
    def substeps(self) -> int:
        return 1

    @property
    def observation_space(self) -> spaces.Space:
        """By default it is unbounded, with the shapes that `observe` gives."""
        task_model.check(self)

        def first_obs() -> Any:
            data = task_physics.held_still(self, task_physics.blank_data(self))
            return self.add_noise(jax.random.key(0), data, self.observe(data))

        return _space_of(jax.eval_shape(first_obs))

    @property
    def action_space(self) -> spaces.Box:
        """By default it is the range of the model's controls."""
        return task_model.control_space(self)

    # The hooks, in the order in which an episode calls them.

    @hook
    def make_model(self) -> mujoco.MjSpec | mujoco.MjModel | str | os.PathLike[str]:
        """Returns the model: an MjSpec, an MjModel, or the path of an MJCF or URDF file. By default it is `model_file`.

        It is called once for each combination of the task's static settings. Float settings are traced, so it cannot
        read those.
        """
        return self.model_file

    @hook
    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        """Returns the task's own state for a new episode, such as a command or this episode's random factors.

        `last` is the data with which this env's previous episode ended, or None for its first. A curriculum reads it.
        """
        return {}

    @hook
    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the first `qpos` and `qvel`: the model's reference pose, with uniform noise on both."""
        model = self.model
        noise = self.reset_noise_scale * jax.random.uniform(key, (model.nq + model.nv,), jnp.float32, -1, 1)
        return rest(model).qpos + noise[: model.nq], noise[model.nq :]

    @hook
    def place(self, qpos: jax.Array, notes: Notes) -> jax.Array:
        """Returns the first `qpos`, moved from where `start` put it to where the notes say that the episode begins."""
        return qpos

    @hook
    def start_from_notes(self, key: jax.Array, notes: Notes) -> tuple[jax.Array, jax.Array]:
        """Returns the first `qpos` and `qvel`, which may follow from the notes. It calls `start` and `place`."""
        qpos, qvel = (jnp.asarray(value, jnp.float32) for value in self.start(key))
        return self.place(qpos, notes), qvel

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
    def control(self, data: Data, action: jax.Array) -> jax.Array | Mapping[str, Any]:
        """Returns the `ctrl` to hold for this step. Override `action_space` too, if the actions have other bounds.

        It may instead return a dictionary, with `ctrl` and anything that `fields` can give. Those values win over the
        ones from `fields`.
        """
        return action

    @hook
    def fields(self, notes: Notes) -> Mapping[str, Any]:
        """Returns this env's own values of fields of the model, such as "dof_damping" or "opt.gravity".

        It may also give `mocap_pos`, `mocap_quat`, `xfrc_applied`, `qfrc_applied` and `eq_active`. It is called for
        each reset and each step, and each value is a whole array, shaped as in MuJoCo.
        """
        return {}

    @hook
    def next_notes(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        """Returns the notes that this step changes. `reward` sees the old values in `before`, the new in `after`."""
        return {}

    @hook
    @abc.abstractmethod
    def reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array | Mapping[str, Any]:
        """Returns the reward for a step: a scalar, or named terms, which are summed and logged."""

    @hook
    def terminated(self, data: Data) -> jax.Array | bool:
        """Returns whether the task itself has ended, as by a fall."""
        return False

    @hook
    def truncated(self, data: Data) -> jax.Array | bool:
        """Returns whether to cut the episode short through no fault of the policy, as at the edge of the terrain."""
        return False

    @hook
    @abc.abstractmethod
    def observe(self, data: Data) -> Any:
        """Returns the observation: an array, or a dictionary or tuple of arrays."""

    @hook
    def add_noise(self, key: jax.Array, data: Data, obs: Any) -> Any:
        """Returns the observation with noise. A part that only the critic sees can stay exact."""
        return obs

    @hook
    def metrics(self, before: Data, after: Data) -> Mapping[str, Any]:
        """Returns scalars to log as `env/NAME`, beside the reward's terms."""
        return {}

    # An episode, made of the hooks.

    def reset(self, key: jax.Array) -> tuple[TaskState, Any]:
        variation_key, notes_key, noise_key = jax.random.split(stream_key(key, "episode"), 3)
        variation = self._variation(variation_key)
        notes = task_episode.first_notes(self, notes_key)
        qpos, qvel = (jnp.asarray(value, jnp.float32) for value in self.start_from_notes(key, notes))
        data = task_physics.first_data(self, qpos, qvel, notes, variation)
        delay = task_episode.first_delay(self, key)
        state = TaskState(*task_physics.centred(self, data), jnp.int32(0), variation, delay)
        data = task_physics.held_still(self, data)
        return state, self.add_noise(noise_key, data, self.observe(data))

    def step(self, key: jax.Array, state: TaskState, action: jax.Array) -> tuple[TaskState, TimeStep]:
        push_key, notes_key, noise_key = jax.random.split(key, 3)
        before = state.data.replace(physics=self._pushed(push_key, state.data.physics))
        delay, arrived = task_episode.delayed(state.delay, action)
        after = task_physics.simulate(self, before, self.control(before, arrived), state)
        changes = self.next_notes(notes_key, before, action, after)
        after = after.replace(notes=task_episode.updated_notes(before.notes, changes))

        reward, terms = self.reward(before, action, after), {}
        if isinstance(reward, Mapping):
            reward, terms = jnp.asarray(sum(reward.values())), dict(reward)
        steps = state.steps + 1
        terminated = hooks.flag("terminated", self.terminated(after))
        truncated = (steps >= self.max_episode_steps) | hooks.flag("truncated", self.truncated(after))
        obs = self.add_noise(noise_key, after, self.observe(after))
        logged = hooks.arrays("metrics", self.metrics(before, after))
        metrics = {name: value.astype(jnp.float32) for name, value in logged.items()}

        data, moved = task_physics.centred(self, after)
        following = TaskState(data, state.origin + moved, steps, state.variation, delay)
        return following, TimeStep(obs, reward, terminated, truncated, terms | metrics)

    # What `Env` and `Simulated` ask for.

    @property
    def _step_counter(self) -> tuple[type, int]:
        return TaskState, self.max_episode_steps

    def _ghost(self) -> Ghost | None:
        """Returns what pictures show beside the model."""
        return None

    def _loses_curriculum(self) -> bool:
        return task_episode.loses_curriculum(self, task_physics.blank_data(self))

    @property
    def _revisions(self) -> tuple[models.Revision, ...]:
        if not isinstance(self.model_file, str | os.PathLike | None):
            raise ConfigError(f"`model_file` takes a path: give a {type(self.model_file).__name__} as `model`")
        return (models.revision(Path(self.model_file).resolve()),) if self.model_file else ()

    @property
    def _steps_per_call(self) -> int:
        return 1 if self.reads_substeps else self.substeps

    @property
    def _physics_inputs(self) -> tuple[str, ...]:
        return task_physics.input_names(self)


def _space_of(obs: Any) -> spaces.Space:
    if isinstance(obs, Mapping):
        return spaces.Dict({key: _space_of(value) for key, value in obs.items()})
    if isinstance(obs, tuple):
        return spaces.Tuple(map(_space_of, obs))
    return spaces.Box(-np.inf, np.inf, obs.shape)
