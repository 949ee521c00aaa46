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

from jaxrl.config.errors import unknown
from jaxrl.config.fields import setting
from jaxrl.envs.base import TimeStep
from jaxrl.envs.simulated import Simulated
from jaxrl.physics import models
from jaxrl.physics.base import POSITIONS, READABLE, Derived, PhysicsState, blank_derived, rest


class Data(struct.PyTreeNode):
    """Stands for MuJoCo's MjData: it has `qpos`, `qvel`, `act` and the fields that the task `reads`."""

    physics: PhysicsState
    derived: Derived

    def __getattr__(self, name: str) -> jax.Array:
        if name in PhysicsState._fields:
            return getattr(self.physics, name)
        if name in vars(self).get("derived", ()):
            return self.derived[name]
        raise AttributeError(f"data has no {name!r}: name it in the task's `reads`, which takes {', '.join(READABLE)}")


class TaskState(struct.PyTreeNode):
    data: Data
    origin: jax.Array
    """Where the root is in the world, along the `centred_axes`."""
    steps: jax.Array


class MujocoTask(Simulated):
    """A subclass gives `model_file`, `observe` and `reward`. Actions are the model's controls."""

    reset_noise_scale: float = setting(0.0, "size of the noise on the start state", minimum=0)
    max_episode_steps: int = setting(1000, "the time limit", minimum=1)

    centred_axes: ClassVar[int] = 0
    """For a robot that runs far on a flat floor: how many of the first entries of `qpos` are its x and y in the world.

    Each step then starts with them at 0, since far from the origin float32 would lose the contacts' precision.
    """

    @property
    @abc.abstractmethod
    def model_file(self) -> str | os.PathLike[str]:
        """The MJCF file."""

    @abc.abstractmethod
    def observe(self, data: Data) -> Any:
        """An array, or a dictionary of arrays."""

    @abc.abstractmethod
    def reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array | Mapping[str, Any]:
        """A scalar, or named terms, which are summed and logged."""

    def terminated(self, data: Data) -> jax.Array | bool:
        return False

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The first `qpos` and `qvel`: the model's reference pose, with uniform noise on both."""
        model = self.model
        noise = self.reset_noise_scale * jax.random.uniform(key, (model.nq + model.nv,), jnp.float32, -1, 1)
        return rest(model).qpos + noise[: model.nq], noise[model.nq :]

    @property
    def substeps(self) -> int:
        return 1

    @property
    def model(self) -> mujoco.MjModel:
        return models.load(Path(self.model_file).resolve())

    @property
    def observation_space(self) -> spaces.Space:
        for name in set(self.reads) - set(READABLE):
            raise unknown("field in `reads`", name, READABLE)
        obs = jax.eval_shape(lambda: self.observe(Data(rest(self.model), blank_derived(self.model, self.reads))))
        return _space_of(obs)

    @property
    def action_space(self) -> spaces.Box:
        limits = np.where(self.model.actuator_ctrllimited[:, None], self.model.actuator_ctrlrange, [-np.inf, np.inf])
        return spaces.Box(*limits.T.astype(np.float32))

    def reset(self, key: jax.Array) -> tuple[TaskState, Any]:
        qpos, qvel = (jnp.asarray(value, jnp.float32) for value in self.start(key))
        physics = rest(self.model)._replace(qpos=qpos, qvel=qvel)
        data = Data(physics, self.physics.derive(physics))
        return TaskState(*self._centred(data), jnp.int32(0)), self.observe(data)

    def step(self, key: jax.Array, state: TaskState, action: jax.Array) -> tuple[TaskState, TimeStep]:
        after = Data(*self.physics.step(state.data.physics, action))
        reward, terms = self.reward(state.data, action, after), {}
        if isinstance(reward, Mapping):
            reward, terms = jnp.asarray(sum(reward.values())), dict(reward)
        (data, moved), steps = self._centred(after), state.steps + 1
        ended, timed_out = jnp.asarray(self.terminated(after)), steps >= self.max_episode_steps
        return TaskState(data, state.origin + moved, steps), TimeStep(
            self.observe(after), reward, ended, timed_out, terms
        )

    def _centred(self, data: Data) -> tuple[Data, jax.Array]:
        """The data with the root back at 0, and how far it was."""
        qpos = data.qpos
        shift = jnp.pad(qpos[: self.centred_axes], (0, 3 - self.centred_axes))
        physics = data.physics._replace(qpos=jnp.where(np.arange(len(qpos)) < self.centred_axes, 0, qpos))
        derived = {name: value - shift if name in POSITIONS else value for name, value in data.derived.items()}
        return Data(physics, derived), shift


def _space_of(obs: Any) -> spaces.Space:
    if isinstance(obs, Mapping):
        return spaces.Dict({key: _space_of(value) for key, value in obs.items()})
    return spaces.Box(-np.inf, np.inf, obs.shape)
