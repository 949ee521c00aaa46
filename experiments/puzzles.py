"""Small envs with sparse rewards, of the kind that people write first. general.py judges the general preset on them."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl

_MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]], np.int32)


class Grid(jaxrl.Env):
    """Walk from S to G for a reward of 1. `#` is a wall, `~` a pit that costs 1, and with a key K, G needs that first.

    The observation is the row, the column, and whether the key is held.
    """

    rows: ClassVar[tuple[str, ...]] = ("S.......", *["........"] * 6, ".......G")
    time_limit: ClassVar[int] = 50
    step_cost: ClassVar[float] = 0.0

    observation_space = spaces.Box(0, 16, (3,))
    action_space = spaces.Discrete(4)

    def observe(self, place: jax.Array, has_key: jax.Array) -> jax.Array:
        return jnp.append(place, has_key).astype(jnp.float32)

    def reset(self, key: jax.Array) -> tuple[Any, jax.Array]:
        place, has_key = jnp.array(np.argwhere(self._where("S"))[0], jnp.int32), jnp.array(not self._where("K").any())
        return (place, has_key, jnp.int32(0)), self.observe(place, has_key)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, jaxrl.TimeStep]:
        def is_on(letter: str, place: jax.Array) -> jax.Array:
            return jnp.array(self._where(letter))[place[0], place[1]]

        place, has_key, time = state
        moved = jnp.clip(place + jnp.array(_MOVES)[action], 0, np.array(self._where("S").shape, np.int32) - 1)
        place = jnp.where(is_on("#", moved), place, moved)
        has_key |= is_on("K", place)
        won, lost = is_on("G", place) & has_key, is_on("~", place)
        reward = won.astype(jnp.float32) - lost - self.step_cost
        timestep = jaxrl.TimeStep(self.observe(place, has_key), reward, won | lost, time + 1 >= self.time_limit)
        return (place, has_key, time + 1), timestep

    def _where(self, letter: str) -> np.ndarray:
        return np.array([[cell == letter for cell in row] for row in self.rows])


class Maze(Grid):
    """Two walls lie across the way. The observation is the number of the cell."""

    rows = ("S.#....", "..#....", "..#.#..", "..#.#..", "....#..", "....#..", "....#.G")
    time_limit = 100
    observation_space = spaces.Discrete(49)

    def observe(self, place: jax.Array, has_key: jax.Array) -> jax.Array:
        return 7 * place[0] + place[1]


class KeyAndDoor(Grid):
    rows = ("S......K", *["........"] * 6, "G.......")
    time_limit = 60


class Pits(Grid):
    """Staying at the start is safe, and most ways to the goal are not."""

    rows = ("S.....", "...~..", ".~....", "....~.", "..~...", ".....G")


class CostlySteps(Grid):
    rows = ("S...#....", "....#....", ".........", "....#....", "##.###.##", "....#....", ".........", "....#...G")
    time_limit = 100
    step_cost = 0.01


class SparsePuck(jaxrl.Env):
    """Push a puck from far away to within 0.15 of the origin, for a reward of 1."""

    observation_space = spaces.Box(-10, 10, (4,))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, key: jax.Array) -> tuple[Any, jax.Array]:
        angle = jax.random.uniform(key, (), maxval=2 * np.pi)
        obs = jnp.array([jnp.cos(angle), jnp.sin(angle), 0, 0])
        return (obs, 0), obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, jaxrl.TimeStep]:
        obs, time = state
        velocity = 0.8 * obs[2:] + 0.03 * action
        obs = jnp.concatenate([obs[:2] + velocity, velocity])
        won = jnp.linalg.norm(obs[:2]) < 0.15
        return (obs, time + 1), jaxrl.TimeStep(obs, won.astype(jnp.float32), won, time + 1 >= 60)
