"""What a `MujocoTask` keeps beside the physics: its notes, and the actions that are on their way to the robot."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.configurable.streams import stream_key
from jaxrl.envs import actions, nonfinite
from jaxrl.envs.mujoco import hooks
from jaxrl.envs.mujoco.task_data import Data, Delay, Notes, TaskState

if TYPE_CHECKING:
    from jaxrl.envs.mujoco.mujoco_task import MujocoTask


def first_notes(task: "MujocoTask", key: jax.Array) -> Notes:
    """Returns the notes of a new episode. They follow on from the env's previous one, unless that blew up."""
    fresh = fresh_notes(task, key)
    if not fresh or (last := _last_data(task, fresh)) is None:
        return fresh
    notes = hooks.arrays("first_notes", task.first_notes(key, last))
    if jax.tree.map(jnp.shape, notes) != jax.tree.map(jnp.shape, fresh):
        raise ConfigError("`first_notes` gives other notes with `last` than without: give both one set of shapes")
    finite = (abs(jnp.concatenate([last.qpos, last.qvel])) < nonfinite.BLOWN_UP).all()
    finite &= ~jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(notes)]).any()
    return jax.tree.map(lambda *pair: jnp.where(finite, *pair), notes, fresh)


def fresh_notes(task: "MujocoTask", key: jax.Array) -> Notes:
    """Returns the notes of an env's first episode."""
    return hooks.arrays("first_notes", task.first_notes(key, None))


def loses_curriculum(task: "MujocoTask", blank: Data) -> bool:
    """Returns whether the hook `first_notes` computes something else when it gets `last`, and would not get it."""
    if _last_data(task, blank.notes) is not None:
        return False
    with_last = jax.make_jaxpr(task.first_notes)(jax.random.key(0), blank)
    without = jax.make_jaxpr(lambda key, _: task.first_notes(key, None))(jax.random.key(0), blank)
    return str(with_last) != str(without)


def updated_notes(notes: Notes, changes: Any) -> Notes:
    """Returns the notes with the `changes` that the hook `next_notes` gave."""
    changes = hooks.arrays("next_notes", changes)
    if new := sorted(changes.keys() - notes.keys()):
        raise ConfigError(f"`next_notes` gives the note {new[0]!r}: give it a first value in `first_notes`")
    return notes | changes


def first_delay(task: "MujocoTask", key: jax.Array) -> Delay | None:
    """Draws the delay of a new episode, from the key of its reset."""
    ends = task.action_delay()
    whole = isinstance(ends, tuple | list) and len(ends) == 2 and all(isinstance(end, int) for end in ends)
    if not whole or not 0 <= ends[0] <= ends[1]:
        raise ConfigError(f"`action_delay` must return the least and the most steps, such as (0, 2), not {ends!r}")
    if not ends[1]:
        return None
    steps = jax.random.randint(stream_key(key, "action_delay"), (), ends[0], ends[1] + 1, jnp.int32)
    return Delay(jnp.stack([idle_action(task)] * ends[1]), steps)


def delayed(delay: Delay | None, action: jax.Array) -> tuple[Delay | None, jax.Array]:
    """Puts an action on its way. Returns those that are then still waiting, and the one that arrives now."""
    if delay is None:
        return None, action
    queue = jnp.concatenate([jnp.asarray(action, delay.waiting.dtype)[None], delay.waiting])
    return delay._replace(waiting=queue[:-1]), queue[delay.steps]


def idle_action(task: "MujocoTask") -> jax.Array:
    """Returns the action nearest to zero."""
    low, high = actions.bounds(task.action_space)
    return jnp.asarray(np.clip(0, low, high), low.dtype)


def _last_data(task: "MujocoTask", notes: Notes) -> Data | None:
    """Returns the data with which the previous episode ended. Within a wrapper, it must be shaped as this task's."""
    if not (state := task._last(TaskState)):
        return None
    is_alike = jax.tree.map(jnp.shape, notes).items() <= jax.tree.map(jnp.shape, state.data.notes).items()
    return state.data if is_alike and state.data.qpos.shape == (task.model.nq,) else None
