"""Gives a robot a command from outside, in place of those that its task draws."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.config.fields import internal
from jaxrl.envs.adapters.playground.env import PlaygroundEnv
from jaxrl.envs.base import TimeStep
from jaxrl.envs.mujoco import task_episode, task_physics
from jaxrl.envs.mujoco.commands import NOTE
from jaxrl.envs.mujoco.mujoco_task import MujocoTask
from jaxrl.envs.wrappers.jax_wrapper import Wrapper, bare, with_bare

_OF_PLAYGROUND = "info_command"
_DRAWS = 512


class Steered(Wrapper):
    """One of Playground's tasks makes its observation inside its step, so that follows the command a step late."""

    command: jax.Array = internal()

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        return self._steered(key, *self.inner.reset(key))

    def next_episode(self, key: jax.Array, state: Any) -> tuple[Any, Any]:
        return self._steered(key, *self.inner.next_episode(key, state))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        state, timestep = self.inner.step(key, self._with_command(state), action)
        state, obs = self._steered(key, state, timestep.obs)
        return state, timestep.replace(obs=obs)

    def _with_command(self, state: Any) -> Any:
        if isinstance(self.inner, PlaygroundEnv):
            return state.replace(task=state.task | {_OF_PLAYGROUND: self.command})
        return state.replace(data=state.data.replace(notes=state.data.notes | {NOTE: self.command}))

    def _steered(self, key: jax.Array, state: Any, obs: Any) -> tuple[Any, Any]:
        """Observes anew where the task has just drawn a command of its own."""
        task, steered = self.inner, self._with_command(state)
        if not isinstance(task, MujocoTask):
            return steered, obs
        data, is_same = task_physics.held_still(task, steered.data), (state.data.notes[NOTE] == self.command).all()
        again = task.add_noise(key, data, task.observe(data))
        return steered, jax.tree.map(lambda old, new: jnp.where(is_same, old, new), obs, again)


def command_ranges(env: Any) -> np.ndarray | None:
    """Returns the least and the greatest of the commands that an env draws, as [3, 2], or None if it takes none."""
    task, keys = bare(env), jax.random.split(jax.random.key(0), _DRAWS)
    if isinstance(task, MujocoTask) and callable(controller := getattr(task, "controller", None)):
        return ranges if (ranges := np.array(controller().command_ranges, float)).any() else None
    if isinstance(task, MujocoTask):
        drawn = jax.jit(jax.vmap(lambda key: task_episode.fresh_notes(task, key).get(NOTE)))(keys)
    elif isinstance(task, PlaygroundEnv):
        drawn = jax.jit(jax.vmap(lambda key: task.reset(key)[0].task.get(_OF_PLAYGROUND)))(keys)
    else:
        return None
    return np.stack([np.min(drawn, axis=0), np.max(drawn, axis=0)], axis=1) if np.shape(drawn) == (_DRAWS, 3) else None


def steered(env: Any, command: Any) -> Any:
    """Returns an env that has `command_ranges`, with this command for good."""
    return with_bare(env, lambda task: Steered(inner=task, command=jnp.asarray(command, np.float32)))
