"""Calls the physics for a `MujocoTask`, with each env's own values of the model's fields, and keeps it centred."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs.mujoco import centring, hooks, task_episode, task_fields
from jaxrl.envs.mujoco.task_data import Data, Notes, TaskState, names_in
from jaxrl.physics.base import Given, Variation, blank_derived, has_engine_state, nominal, rest

if TYPE_CHECKING:
    from jaxrl.envs.mujoco.mujoco_task import MujocoTask


def first_data(task: "MujocoTask", qpos: jax.Array, qvel: jax.Array, notes: Notes, variation: Variation | None) -> Data:
    """Returns the data at the start of an episode."""
    state = rest(task.model, task.reads)._replace(qpos=qpos, qvel=qvel)
    physics = task.physics  # Asked for in any case, since that is how a run finds a task inside a wrapper.
    derived = physics.derive(state, _own_values(task, variation, 0, notes, {})) if task.carries_reads() else {}
    return Data(state, derived, notes, names_in(task.model))


def blank_data(task: "MujocoTask") -> Data:
    """Returns data that is shaped as at the start of an episode, without a call to the physics."""
    derived = blank_derived(task.model, task.reads) if task.carries_reads() else {}
    notes = task_episode.fresh_notes(task, jax.random.key(0))
    return Data(rest(task.model, task.reads), derived, notes, names_in(task.model))


def held_still(task: "MujocoTask", data: Data) -> Data:
    """Gives the data at the start of an episode its `substeps`, as if the env had held still for a step."""
    if not (task.reads_substeps and task.carries_reads()):
        return data
    return data.with_substeps(*jax.tree.map(lambda x: jnp.stack([x] * task.substeps), (data.physics, data.derived)))


def simulate(task: "MujocoTask", before: Data, control: Any, state: TaskState) -> Data:
    """Returns the data after the physics has run for one env step. `control` is what the hook of that name gave."""
    ctrl, commanded = task_fields.split_control(task.model, control)
    given = _own_values(task, state.variation, state.steps, before.notes, commanded)
    anchored = centring_of(task).anchored or not task_fields.TIE_TO_A_PLACE.isdisjoint(given)
    start = _moved(task, before, state.origin) if anchored else before
    if task.reads_substeps:
        each = task.physics.steps(task.substeps, start.physics, ctrl, given)
        before, (physics, derived) = before.with_substeps(*each), jax.tree.map(lambda stack: stack[-1], each)
    else:
        physics, derived = task.physics.step(start.physics, ctrl, given)
    after = before.replace(physics=physics, derived=derived)
    return _moved(task, after, -state.origin) if anchored else after


def centred(task: "MujocoTask", data: Data) -> tuple[Data, jax.Array]:
    """Moves the robot back to the origin for the next step. Returns the new data, and how far away it was."""
    distance = jnp.pad(data.qpos[: task.centred_axes], (0, 3 - task.centred_axes))
    carried = data.replace(derived=data.derived if task.carries_reads() else {}, stack=None)
    return _moved(task, carried, -distance), distance


def centring_of(task: "MujocoTask") -> centring.Centring:
    return centring.of(task.model, task.centred_axes, "sensordata" in task.reads)


def world_pose(task: "MujocoTask", state: TaskState) -> dict[str, np.ndarray]:
    """Returns the fields of MjData that rendering needs: `qpos` in the world, and the poses of mocap bodies."""
    qpos = np.array(state.data.qpos, np.float64) + state.origin[: task.centred_axes] @ centring_of(task).in_qpos
    fields = _fields(task, state.data.notes)
    return {"qpos": qpos} | {name: np.asarray(value) for name, value in fields.items() if name.startswith("mocap_")}


def input_names(task: "MujocoTask") -> tuple[str, ...]:
    """Returns the names of the values that the task gives to each step, beside the state and `ctrl`."""

    def given() -> Given:
        data = blank_data(task)
        control = task.control(data, task_episode.idle_action(task))
        return _fields(task, data.notes) | task_fields.split_control(task.model, control)[1]

    gives = hooks.is_overridden(task, "fields") or hooks.is_overridden(task, "control")
    # Only a clock shows the time, and the engine's state has its own.
    has_clock = "sensordata" in task.reads and int(mujoco.mjtSensor.mjSENS_CLOCK) in task.model.sensor_type
    time = ("time",) if has_clock and not has_engine_state(task.model, task.reads) else ()
    return (*time, *(jax.eval_shape(given) if gives else ()))


def _own_values(
    task: "MujocoTask", variation: Variation | None, steps: jax.Array | int, notes: Notes, commanded: Given
) -> Given:
    """Returns the values that are this instance's own, after `steps` steps of its episode."""
    values: dict[str, Any] = {name: nominal(task.model, name) for name in input_names(task)}
    values |= _fields(task, notes) | commanded
    if "time" in values:
        values["time"] = steps * task.dt
    if variation:
        factors = variation.mass, variation.mass[:, None], variation.friction, variation.friction
        for (name, scaled), factor in zip(variation.fields(task.model).items(), factors, strict=True):
            values[name] = values[name] * factor if name in values else scaled
    return values


def _fields(task: "MujocoTask", notes: Notes) -> Given:
    return task_fields.checked(task.model, task.fields(notes), "fields")


def _moved(task: "MujocoTask", data: Data, offset: jax.Array) -> Data:
    qpos, derived = centring_of(task).moved(data.qpos, data.derived, offset)
    stack = None if data.stack is None else _moved(task, data.stack, offset)
    return data.replace(physics=data.physics._replace(qpos=qpos), derived=derived, stack=stack)
