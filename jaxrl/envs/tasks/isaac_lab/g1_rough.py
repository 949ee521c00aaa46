"""G1 on rough ground, which gets harder for each env as its robot gets better."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.config.fields import setting
from jaxrl.envs.mujoco_task import Data, Notes, TaskState
from jaxrl.envs.tasks.isaac_lab import frames, robots, terrain
from jaxrl.envs.tasks.isaac_lab.g1 import G1Flat

_SCAN = np.array([[x / 10, y / 10, 0] for y in range(-5, 6) for x in range(-8, 9)], np.float32)
_UNDER_THE_FEET = np.array([[x / 20, y / 20] for y in range(-4, 5) for x in range(-4, 5)], np.float32)


class G1Rough(G1Flat):
    """Follow the commands on rough ground. Both observations add its heights at 17×11 points around the robot."""

    terrain_seed: int = setting(0, "fixes the generated ground", minimum=0)
    max_start_level: int = setting(5, "an env's first level is at most this", minimum=0, maximum=terrain.LEVELS - 1)

    centred_axes = 0

    @property
    def model(self) -> mujoco.MjModel:
        return robots.g1(self.model_file, self.terrain_seed)

    def _next_episode(self, key: jax.Array, state: TaskState) -> tuple[TaskState, Any]:
        return self._begin(key, state.data)

    def _ground(self, points: jax.Array) -> jax.Array:
        return terrain.height(terrain.generate(self.terrain_seed), points)

    def _senses(self, data: Data) -> list[tuple[jax.Array, float]]:
        points = data.qpos[:3] + frames.to_world(frames.about_z(frames.yaw(data.qpos[3:7])), _SCAN)
        return [*super()._senses(data), (jnp.clip(data.qpos[2] - self._ground(points) - 0.5, -1, 1), 0.1)]

    def _first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        """Picks the tile for a new episode.

        A robot that left its tile goes up a level, and one that made under half its commanded way goes down. One that
        masters the top level goes to a random level.
        """
        own_key, level_key, column_key = jax.random.split(key, 3)
        top = self.max_start_level + 1 if last is None else terrain.LEVELS
        level = jax.random.randint(level_key, (), 0, top, jnp.int32)
        column = jax.random.randint(column_key, (), 0, len(terrain.KINDS), jnp.int32)
        if last is not None:
            notes, column = last.notes, last.notes["column"]
            way = jnp.linalg.norm(last.qpos[:2] - terrain.centre(notes["level"], column))
            commanded = jnp.linalg.norm(notes["command"][:2]) * self.max_episode_steps * self.dt
            earned = notes["level"] + jnp.where(way > terrain.TILE / 2, 1, jnp.where(way < commanded / 2, -1, 0))
            level = jnp.where(earned == terrain.LEVELS, level, jnp.maximum(earned, 0))
        return super()._first_notes(own_key, last) | {"level": level, "column": column}

    def _placed(self, qpos: jax.Array, notes: Notes) -> jax.Array:
        place = qpos[:2] + terrain.centre(notes["level"], notes["column"])
        return qpos.at[:2].set(place).at[2].add(self._ground(place + _UNDER_THE_FEET).max())

    def _strayed(self, data: Data) -> jax.Array:
        return jnp.abs(data.qpos[:2]).max() > terrain.HALF_WIDTH - 1

    def _metrics(self, before: Data, after: Data) -> dict[str, jax.Array]:
        return {"terrain_level": after.notes["level"].astype(jnp.float32)}
