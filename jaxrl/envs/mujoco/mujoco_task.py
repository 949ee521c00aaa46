"""A task made of a MuJoCo model and its observation, reward and ending. It runs on every back end."""

import abc
import copy
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import setting
from jaxrl.configurable.tracing import explained
from jaxrl.envs import actions, ending, nonfinite
from jaxrl.envs.base import TimeStep
from jaxrl.envs.mujoco import centring, hooks, task_fields
from jaxrl.envs.mujoco.randomized import Randomized
from jaxrl.envs.mujoco.task_data import Data, Delay, Notes, TaskState, names_in
from jaxrl.physics import models
from jaxrl.physics.base import READABLE, Given, Variation, blank_derived, has_engine_state, nominal, rest

_MADE: dict[Any, mujoco.MjModel] = {}
"""What `make_model` gave, by the task's class, its static settings and the revision of its `model_file`."""
_LAST = "_data_of_the_last_episode"


class MujocoTask(Randomized, hooks.Hooks):
    """An env on a MuJoCo model. Define `model_file`, `observe` and `reward`, and any of the hooks in `Hooks`."""

    # Users' subclasses have private names of their own, so any that is added here starts with two underscores.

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
        hooks.check_subclass(cls)
        if isinstance(spec := vars(cls).get("model"), mujoco.MjSpec):
            cls.model = models.compiled(spec)  # type: ignore[method-assign]
        super().__init_subclass__()
        hooks.uncover_mixins(cls)

    @property
    def model_file(self) -> str | os.PathLike[str]:
        """The MJCF or URDF file. A task that has a `model` or a `make_model` of its own needs none."""
        return ""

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
        """The compiled model. A subclass may set it to an MjModel or an MjSpec."""
        settled = {one.path: one for one in (self._placement.revisions if self._placement else ())}
        revision = next((settled.get(one.path, one) for one in self._revisions), None)
        if hooks.is_overridden(self, "make_model"):
            return self.__made_model(revision)
        if revision is None:
            raise ConfigError(
                f"{type(self).__name__} has no model: set `model_file` to a path or `model` to an MjSpec or an MjModel,"
                " or write the hook `make_model`"
            )
        return models.at(revision)

    @property
    def observation_space(self) -> spaces.Space:
        for name in set(self.reads) - set(READABLE):
            raise unknown("field in `reads`", name, READABLE)
        self._check_model()
        return self._space_of(jax.eval_shape(lambda: self._sense(jax.random.key(0), self.__held(self.__blank_data()))))

    @property
    def action_space(self) -> spaces.Box:
        if not self.model.nu:
            raise ConfigError(
                f"{self.__model_name} has no actuators, so a policy has nothing to control: add an <actuator> section"
                ' with, say, <motor joint="NAME"/>. A URDF file has none, so in the hook `make_model` return'
                " tasks.add_motors(tasks.read_spec(self.model_file)), or use tasks.add_servos"
            )
        limits = np.where(self.model.actuator_ctrllimited[:, None], self.model.actuator_ctrlrange, [-np.inf, np.inf])
        return spaces.Box(*limits.T.astype(np.float32))

    def reset(self, key: jax.Array) -> tuple[TaskState, Any]:
        return self._begin(key, vars(self)[_LAST] if _LAST in vars(self) else self.__last_in_a_wrapper())

    def __last_in_a_wrapper(self) -> Data | None:
        """Returns the data with which the episode of an env around this task ended, if it is shaped as this task's."""
        if not (hooks.is_overridden(self, "first_notes") and (state := ending.last(TaskState))):
            return None
        ours, theirs = (jax.tree.map(jnp.shape, (data.qpos, data.notes)) for data in (self.__blank_data(), state.data))
        return state.data if ours == theirs else None

    def step(self, key: jax.Array, state: TaskState, action: jax.Array) -> tuple[TaskState, TimeStep]:
        push_key, notes_key, noise_key = jax.random.split(key, 3)
        before = state.data.replace(physics=self._pushed(push_key, state.data.physics), names=names_in(self.model))
        delay, arrived = _delayed(state.delay, action)
        after = self._simulated(before, arrived, state)
        after = after.replace(notes=before.notes | self._note(notes_key, before, action, after))
        reward, terms = self.reward(before, action, after), {}
        if isinstance(reward, Mapping):
            reward, terms = jnp.asarray(sum(reward.values())), dict(reward)
        (data, moved), steps = self._centred(after), state.steps + 1
        ended, cut = jnp.asarray(self.terminated(after)), (steps >= self.max_episode_steps) | self._strayed(after)
        timestep = TimeStep(self._sense(noise_key, after), reward, ended, cut, terms | self._metrics(before, after))
        data = data.replace(names=state.data.names)  # The state keeps its structure, also one that was made by hand.
        return TaskState(data, state.origin + moved, steps, state.variation, delay), timestep

    def _next_episode(self, key: jax.Array, state: TaskState) -> tuple[TaskState, Any]:
        # A task may have a `reset` of its own, which takes only the key. So a copy of the task brings the last data.
        task = copy.copy(self)
        vars(task)[_LAST] = state.data if isinstance(state, TaskState) else None
        return task.reset(key)

    def _begin(self, key: jax.Array, last: Data | None) -> tuple[TaskState, Any]:
        # `start` gets the key itself and may split it. Splits equal the first folds, so these take the last folds.
        variation_key, notes_key, noise_key = jax.random.split(jax.random.fold_in(key, 2**31 - 1), 3)
        variation, notes = self._variation(variation_key), self._first_notes(notes_key, last)
        if last is not None and notes:  # What an episode that blew up leaves behind would spoil all later ones.
            sound = (abs(jnp.concatenate([last.qpos, last.qvel])) < nonfinite.BLOWN_UP).all()
            sound &= ~jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(notes)]).any()
            notes = jax.tree.map(lambda *pair: jnp.where(sound, *pair), notes, self._first_notes(notes_key, None))
        qpos, qvel = (jnp.asarray(value, jnp.float32) for value in self.start(key))
        physics = rest(self.model, self.reads)._replace(qpos=self._placed(qpos, notes), qvel=qvel)
        backend = self.physics  # Asked for in any case, since that is how a run finds a task inside a wrapper.
        derived = backend.derive(physics, self._own_values(variation, 0, notes, {})) if self._carries_derived else {}
        data = Data(physics, derived, notes, names_in(self.model))
        state = TaskState(*self._centred(data), jnp.int32(0), variation, self.__first_delay(key))
        return state, self._sense(noise_key, self.__held(data))

    def __held(self, data: Data) -> Data:
        """Returns the data at the start of an episode, as if the env had held still for a step."""
        if not (self.reads_substeps and self._carries_derived):
            return data
        return data.with_substeps(*jax.tree.map(lambda x: jnp.stack([x] * self.substeps), (data.physics, data.derived)))

    def __first_delay(self, key: jax.Array) -> Delay | None:
        ends = self.__hook("action_delay")()
        whole = isinstance(ends, tuple | list) and len(ends) == 2 and all(isinstance(end, int) for end in ends)
        if not whole or not 0 <= ends[0] <= ends[1]:
            raise ConfigError(f"`action_delay` must return the least and the most steps, such as (0, 2), not {ends!r}")
        if not ends[1]:
            return None
        steps = jax.random.randint(jax.random.fold_in(key, 2**31 - 2), (), ends[0], ends[1] + 1, jnp.int32)
        return Delay(jnp.stack([self.__idle_action] * ends[1]), steps)

    def _simulated(self, before: Data, action: jax.Array, state: TaskState) -> Data:
        """Returns the data after the physics has run for one env step."""
        ctrl, commanded = self.__commanded(before, action)
        given = self._own_values(state.variation, state.steps, before.notes, commanded)
        anchored = self._centring.anchored or not task_fields.TIE_TO_A_PLACE.isdisjoint(given)
        start = self._moved(before, state.origin) if anchored else before
        if self.reads_substeps:
            each = self.physics.steps(self.substeps, start.physics, ctrl, given)
            before, (physics, derived) = before.with_substeps(*each), jax.tree.map(lambda stack: stack[-1], each)
        else:
            physics, derived = self.physics.step(start.physics, ctrl, given)
        after = before.replace(physics=physics, derived=derived)
        return self._moved(after, -state.origin) if anchored else after

    def __commanded(self, data: Data, action: jax.Array) -> tuple[jax.Array, Given]:
        """Returns `ctrl` for an action, and the other values that it gives to the physics."""
        if type(self)._control is not MujocoTask._control:
            return self._control(action), {}
        return task_fields.split_control(self.model, self.__hook("control")(data, action))

    def _own_values(self, variation: Variation | None, steps: jax.Array | int, notes: Notes, commanded: Given) -> Given:
        """Returns the values that are this instance's own, after `steps` steps of its episode."""
        values: dict[str, Any] = {name: nominal(self.model, name) for name in self._physics_inputs}
        values |= self.__fields(notes) | commanded
        if "time" in values:
            values["time"] = steps * self.dt
        if variation:
            factors = variation.mass, variation.mass[:, None], variation.friction, variation.friction
            for (name, scaled), factor in zip(variation.fields(self.model).items(), factors, strict=True):
                values[name] = values[name] * factor if name in values else scaled
        return values

    def __fields(self, notes: Notes) -> Given:
        return task_fields.checked(self.model, self.__hook("fields")(notes), "fields")

    @property
    def _steps_per_call(self) -> int:
        return 1 if self.reads_substeps else self.substeps

    @property
    def _physics_inputs(self) -> tuple[str, ...]:
        def given() -> Given:
            data = self.__blank_data()
            return self.__fields(data.notes) | self.__commanded(data, self.__idle_action)[1]

        gives = hooks.is_overridden(self, "fields") or hooks.is_overridden(self, "control")
        # Only a clock shows the time, and the engine's state has its own.
        has_clock = "sensordata" in self.reads and int(mujoco.mjtSensor.mjSENS_CLOCK) in self.model.sensor_type
        time = ("time",) if has_clock and not has_engine_state(self.model, self.reads) else ()
        return (*time, *(jax.eval_shape(given) if gives else ()))

    def __blank_data(self) -> Data:
        """Returns data that is shaped as at the start of an episode, without a call to the physics."""
        derived = blank_derived(self.model, self.reads) if self._carries_derived else {}
        notes = self._first_notes(jax.random.key(0), None)
        return Data(rest(self.model, self.reads), derived, notes, names_in(self.model))

    @property
    def __idle_action(self) -> jax.Array:
        low, high = actions.bounds(self.action_space)
        return jnp.asarray(np.clip(0, low, high), low.dtype)

    @property
    def _revisions(self) -> tuple[models.Revision, ...]:
        if not isinstance(self.model_file, str | os.PathLike | None):
            raise ConfigError(f"`model_file` takes a path: give a {type(self.model_file).__name__} as `model`")
        return (models.revision(Path(self.model_file).resolve()),) if self.model_file else ()

    def __made_model(self, revision: models.Revision | None) -> mujoco.MjModel:
        unplaced = copy.copy(self)
        vars(unplaced).update(backend="auto", _own_placement=None)
        key = jax.tree.structure(unplaced), revision

        def make(task: MujocoTask) -> None:
            with models.quietly(), jax.core.eval_context():
                _MADE[key] = models.compiled(task.__hook("make_model")())

        if key not in _MADE:
            # Tracing the float settings makes it an error to read one. A later value would not reach this model.
            jax.eval_shape(lambda task: explained("`make_model`", task, make), unplaced)
        return _MADE[key]

    @property
    def __model_name(self) -> str:
        return f"the model {str(self.model_file)!r}" if self.model_file else f"the model of {type(self).__name__}"

    def _check_model(self) -> None:
        if not self.model.nv:
            raise ConfigError(f"{self.__model_name} has no joints, so nothing in it can move: add one")
        centring.of(self.model, self.centred_axes)
        self._check_pushes()

    @property
    def _centring(self) -> centring.Centring:
        return centring.of(self.model, self.centred_axes, "sensordata" in self.reads)

    def _centred(self, data: Data) -> tuple[Data, jax.Array]:
        """Moves the robot back to the origin for the next step. Returns the new data, and how far away it was."""
        distance = jnp.pad(data.qpos[: self.centred_axes], (0, 3 - self.centred_axes))
        carried = data.replace(derived=data.derived if self._carries_derived else {}, stack=None)
        return self._moved(carried, -distance), distance

    def _moved(self, data: Data, offset: jax.Array) -> Data:
        qpos, derived = self._centring.moved(data.qpos, data.derived, offset)
        stack = None if data.stack is None else self._moved(data.stack, offset)
        return data.replace(physics=data.physics._replace(qpos=qpos), derived=derived, stack=stack)

    def _space_of(self, obs: Any) -> spaces.Space:
        if isinstance(obs, Mapping):
            return spaces.Dict({key: self._space_of(value) for key, value in obs.items()})
        if isinstance(obs, tuple):
            return spaces.Tuple(map(self._space_of, obs))
        return spaces.Box(-np.inf, np.inf, obs.shape)

    def __hook(self, name: str) -> Callable[..., Any]:
        return hooks.bound(self, name)

    # In version 0.1.0 the hooks had the private names below. Calls go through those, for tasks that override them.

    @property
    def _carries_derived(self) -> bool:
        return self.__hook("carries_reads")()

    def _first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        return _as_notes(self.__hook("first_notes")(key, last), "first_notes")

    def _placed(self, qpos: jax.Array, notes: Notes) -> jax.Array:
        return self.__hook("place")(qpos, notes)

    def _control(self, action: jax.Array) -> jax.Array:
        return self.__hook("control")(None, action)

    def _note(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        changed = _as_notes(self.__hook("next_notes")(key, before, action, after), "next_notes")
        if new := sorted(changed.keys() - before.notes.keys()):
            raise ConfigError(f"`next_notes` gives the note {new[0]!r}: give it a first value in `first_notes`")
        return changed

    def _sense(self, key: jax.Array, data: Data) -> Any:
        return self.__hook("add_noise")(key, data, self.observe(data))

    def _strayed(self, data: Data) -> jax.Array | bool:
        return self.__hook("truncated")(data)

    def _metrics(self, before: Data, after: Data) -> dict[str, jax.Array]:
        return {name: jnp.asarray(value, jnp.float32) for name, value in self.__hook("metrics")(before, after).items()}

    def _shown(self, notes: Notes) -> dict[str, Any]:
        """Returns the fields of MjData that a film of the episode needs beside `qpos`, such as a goal's pose."""
        return {name: np.asarray(value) for name, value in self.__fields(notes).items() if name.startswith("mocap_")}


def _as_notes(given: Any, hook: str) -> Notes:
    if not isinstance(given, Mapping):
        raise ConfigError(f"`{hook}` must return a dictionary of arrays, not a {type(given).__name__}")
    return jax.tree.map(jnp.asarray, dict(given))


def _delayed(delay: Delay | None, action: jax.Array) -> tuple[Delay | None, jax.Array]:
    """Puts an action on its way. Returns those that are then still waiting, and the one that arrives now."""
    if delay is None:
        return None, action
    queue = jnp.concatenate([jnp.asarray(action, delay.waiting.dtype)[None], delay.waiting])
    return delay._replace(waiting=queue[:-1]), queue[delay.steps]
