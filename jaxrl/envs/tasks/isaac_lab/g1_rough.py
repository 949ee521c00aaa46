"""G1 on rough ground, which gets harder for each env as its robot gets better."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs.mujoco.toolkit import Data, Notes, Term, Terrain, setting
from jaxrl.envs.tasks.isaac_lab import robots
from jaxrl.envs.tasks.isaac_lab.g1 import G1Flat

_SCAN = np.array([[x / 10, y / 10] for y in range(-5, 6) for x in range(-8, 9)], np.float32)
_UNDER_THE_FEET = np.array([[x / 20, y / 20] for y in range(-4, 5) for x in range(-4, 5)], np.float32)


class G1Rough(G1Flat):
    """Follow the commands on rough ground. Both observations add its heights at 17×11 points around the robot."""

    terrain_seed: int = setting(0, "fixes the generated ground", minimum=0)
    max_start_level: int = setting(5, "an env's first level is at most this", minimum=0, maximum=Terrain.levels - 1)

    centred_axes = 0

    def make_model(self) -> mujoco.MjModel:
        return robots.g1(self.model_file, self.terrain_seed)

    @property
    def _terrain(self) -> Terrain:
        return Terrain(self.terrain_seed)

    def _ground(self, points: jax.Array) -> jax.Array:
        return self._terrain.height(points)

    def _scan(self, data: Data) -> jax.Array:
        return jnp.clip(data.qpos[2] - self._terrain.scan(data.qpos, _SCAN) - 0.5, -1, 1)

    def observation_terms(self) -> list[Term]:
        """Adds the scan after the policy's other terms, and before those that only the critic has."""
        scan = Term("scan", len(_SCAN), self._scan, mirror=lambda scan: scan.reshape(11, 17)[::-1], noise=0.1)
        return sorted([*super().observation_terms(), scan], key=lambda term: "policy" not in term.keys)

    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        """Picks the tile for a new episode.

        A robot that left its tile goes up a level, and one that made under half its commanded way goes down. One that
        masters the top level goes to a random level.
        """
        own_key, level_key, column_key = jax.random.split(key, 3)
        top = self.max_start_level + 1 if last is None else Terrain.levels
        level = jax.random.randint(level_key, (), 0, top, jnp.int32)
        column = jax.random.randint(column_key, (), 0, Terrain.columns, jnp.int32)
        if last is not None:
            notes, column = last.notes, last.notes["column"]
            way = jnp.linalg.norm(last.qpos[:2] - self._terrain.centre(notes["level"], column))
            commanded = jnp.linalg.norm(notes["command"][:2]) * self.max_episode_steps * self.dt
            earned = notes["level"] + jnp.where(way > Terrain.tile_width / 2, 1, jnp.where(way < commanded / 2, -1, 0))
            level = jnp.where(earned == Terrain.levels, level, jnp.maximum(earned, 0))
        return super().first_notes(own_key, last) | {"level": level, "column": column}

    def place(self, qpos: jax.Array, notes: Notes) -> jax.Array:
        place = qpos[:2] + self._terrain.centre(notes["level"], notes["column"])
        return qpos.at[:2].set(place).at[2].add(self._ground(place + _UNDER_THE_FEET).max())

    def truncated(self, data: Data) -> jax.Array:
        return self._terrain.is_near_edge(data.qpos)

    def metrics(self, before: Data, after: Data) -> dict[str, jax.Array]:
        return super().metrics(before, after) | {"terrain_level": after.notes["level"]}
