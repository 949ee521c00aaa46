"""A task made of a MuJoCo model and its observation, reward and ending. It runs on every back end."""

import abc
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct
from gymnasium import spaces

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import setting
from jaxrl.envs import centring
from jaxrl.envs.base import TimeStep
from jaxrl.envs.randomized import Randomized
from jaxrl.physics import models
from jaxrl.physics.base import READABLE, Derived, PhysicsState, Variation, blank_derived, rest

Notes = dict[str, jax.Array]


class Data(struct.PyTreeNode):
    """Stands for MuJoCo's MjData: it has `qpos`, `qvel`, `act` and the fields that the task `reads`."""

    physics: PhysicsState
    derived: Derived
    notes: Notes = struct.field(default_factory=dict)
    """The task's own state beside the physics, such as a goal or the last action."""

    def __getattr__(self, name: str) -> jax.Array:
        if name in ("qpos", "qvel", "act", "qacc_warmstart"):
            return getattr(self.physics, name)
        if name in vars(self).get("derived", ()):
            return self.derived[name]
        raise AttributeError(f"data has no {name!r}: name it in the task's `reads`, which takes {', '.join(READABLE)}")


class TaskState(struct.PyTreeNode):
    data: Data
    origin: jax.Array
    """Where the root is in the world, along the `centred_axes`."""
    steps: jax.Array
    variation: Variation | None = None


class MujocoTask(Randomized):
    """An env on a MuJoCo model, whose controls are the actions. Define `model_file`, `observe` and `reward`."""

    reset_noise_scale: float = setting(0.0, "size of the noise on the start state", minimum=0)
    max_episode_steps: int = setting(1000, "the time limit", minimum=1)

    centred_axes: ClassVar[int] = 0
    """For a robot that runs far on a flat floor: how many of the first entries of `qpos` are its x and y in the world.

    Each step then starts with them at 0, since far from the origin float32 would lose the contacts' precision. All
    positions in `data` are then measured from where the robot was. Walls and the like stay where they are in the world.
    """
    _carries_derived: ClassVar[bool] = True
    """Whether `observe` and `before` have the derived fields. Without them, a reset needs no call to the physics."""

    @property
    @abc.abstractmethod
    def model_file(self) -> str | os.PathLike[str]:
        """The MJCF or URDF file."""

    @abc.abstractmethod
    def observe(self, data: Data) -> Any:
        """Returns the observation: an array, or a dictionary or tuple of arrays."""

    @abc.abstractmethod
    def reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array | Mapping[str, Any]:
        """Returns the reward for a step: a scalar, or named terms, which are summed and logged."""

    def terminated(self, data: Data) -> jax.Array | bool:
        return False

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the first `qpos` and `qvel`: the model's reference pose, with uniform noise on both."""
        model = self.model
        noise = self.reset_noise_scale * jax.random.uniform(key, (model.nq + model.nv,), jnp.float32, -1, 1)
        return rest(model).qpos + noise[: model.nq], noise[model.nq :]

    @property
    def substeps(self) -> int:
        return 1

    @property
    def model(self) -> mujoco.MjModel:
        path, settled = Path(self.model_file).resolve(), self._placement.revisions if self._placement else ()
        return models.at(next((one for one in settled if one.path == path), None) or models.revision(path))

    @property
    def _revisions(self) -> tuple[models.Revision, ...]:
        # A subclass that builds its own model need not have a file.
        return (models.revision(Path(self.model_file).resolve()),) if self.model_file else ()

    @property
    def _centring(self) -> centring.Centring:
        return centring.of(self.model, self.centred_axes)

    @property
    def observation_space(self) -> spaces.Space:
        for name in set(self.reads) - set(READABLE):
            raise unknown("field in `reads`", name, READABLE)
        self._check_model()

        def example() -> Any:
            key, derived = jax.random.key(0), blank_derived(self.model, self.reads)
            return self._sense(key, Data(rest(self.model), derived, self._first_notes(key, None)))

        return self._space_of(jax.eval_shape(example))

    @property
    def action_space(self) -> spaces.Box:
        if not self.model.nu:
            raise ConfigError(
                f"the model {str(self.model_file)!r} has no actuators, so a policy has nothing to control: add an"
                ' <actuator> section with, say, <motor joint="NAME"/>. A URDF file has none, so first convert it to'
                " MJCF with mujoco.MjSpec.from_file(PATH).to_xml()"
            )
        limits = np.where(self.model.actuator_ctrllimited[:, None], self.model.actuator_ctrlrange, [-np.inf, np.inf])
        return spaces.Box(*limits.T.astype(np.float32))

    def reset(self, key: jax.Array) -> tuple[TaskState, Any]:
        return self._begin(key, None)

    def step(self, key: jax.Array, state: TaskState, action: jax.Array) -> tuple[TaskState, TimeStep]:
        push_key, notes_key, noise_key = jax.random.split(key, 3)
        before = state.data.replace(physics=self._pushed(push_key, state.data.physics))
        after = self._simulated(before, self._control(action), state)
        after = after.replace(notes=before.notes | self._note(notes_key, before, action, after))
        reward, terms = self.reward(before, action, after), {}
        if isinstance(reward, Mapping):
            reward, terms = jnp.asarray(sum(reward.values())), dict(reward)
        (data, moved), steps = self._centred(after), state.steps + 1
        ended, cut = jnp.asarray(self.terminated(after)), (steps >= self.max_episode_steps) | self._strayed(after)
        timestep = TimeStep(self._sense(noise_key, after), reward, ended, cut, terms | self._metrics(before, after))
        return TaskState(data, state.origin + moved, steps, state.variation), timestep

    def _check_model(self) -> None:
        if not self.model.nv:
            raise ConfigError(f"the model {str(self.model_file)!r} has no joints, so nothing in it can move: add one")
        centring.of(self.model, self.centred_axes)
        self._check_pushes()

    def _simulated(self, before: Data, ctrl: jax.Array, state: TaskState) -> Data:
        """Returns the data after the physics has run for one env step."""
        if not self._centring.anchored:
            return Data(*self.physics.step(before.physics, ctrl, state.variation), before.notes)
        in_world = self._moved(before, state.origin).physics
        return self._moved(Data(*self.physics.step(in_world, ctrl, state.variation), before.notes), -state.origin)

    def _begin(self, key: jax.Array, last: Data | None) -> tuple[TaskState, Any]:
        # `start` gets the key itself and may split it. Splits equal the first folds, so this takes the last fold.
        variation_key, notes_key, noise_key = jax.random.split(jax.random.fold_in(key, 2**31 - 1), 3)
        variation, notes = self._variation(variation_key), self._first_notes(notes_key, last)
        qpos, qvel = (jnp.asarray(value, jnp.float32) for value in self.start(key))
        physics = rest(self.model)._replace(qpos=self._placed(qpos, notes), qvel=qvel)
        backend = self.physics  # Asked for in any case, since that is how a run finds a task inside a wrapper.
        data = Data(physics, backend.derive(physics, variation) if self._carries_derived else {}, notes)
        return TaskState(*self._centred(data), jnp.int32(0), variation), self._sense(noise_key, data)

    def _first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        """Returns the task's own state for a new episode. `last` is where the env's previous episode ended, if any."""
        return {}

    def _placed(self, qpos: jax.Array, notes: Notes) -> jax.Array:
        """Moves the first `qpos` to where the task's own state says that the episode begins."""
        return qpos

    def _control(self, action: jax.Array) -> jax.Array:
        return action

    def _note(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        """Returns what this step changes in the task's own state. `reward` sees the old values in `before`."""
        return {}

    def _sense(self, key: jax.Array, data: Data) -> Any:
        """Returns the observation that the policy gets, which a task may add noise to."""
        return self.observe(data)

    def _strayed(self, data: Data) -> jax.Array | bool:
        """Returns whether to truncate the episode before its time limit, as when the robot leaves the terrain."""
        return False

    def _metrics(self, before: Data, after: Data) -> dict[str, jax.Array]:
        """Returns further scalars to log beside the reward's terms."""
        return {}

    def _shown(self, notes: Notes) -> dict[str, Any]:
        """Returns the fields of MjData that a film of the episode needs beside `qpos`, such as a goal's pose."""
        return {}

    def _centred(self, data: Data) -> tuple[Data, jax.Array]:
        """Moves the robot back to the origin for the next step. Returns the new data, and how far away it was."""
        distance = jnp.pad(data.qpos[: self.centred_axes], (0, 3 - self.centred_axes))
        return self._moved(data if self._carries_derived else data.replace(derived={}), -distance), distance

    def _moved(self, data: Data, offset: jax.Array) -> Data:
        qpos, derived = self._centring.moved(data.qpos, data.derived, offset)
        return Data(data.physics._replace(qpos=qpos), derived, data.notes)

    def _space_of(self, obs: Any) -> spaces.Space:
        if isinstance(obs, Mapping):
            return spaces.Dict({key: self._space_of(value) for key, value in obs.items()})
        if isinstance(obs, tuple):
            return spaces.Tuple(map(self._space_of, obs))
        return spaces.Box(-np.inf, np.inf, obs.shape)
