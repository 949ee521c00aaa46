"""Pgx's games for one player."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
from gymnasium import spaces

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import internal
from jaxrl.config.registry import import_module
from jaxrl.envs.adapters import foreign
from jaxrl.envs.base import Env, TimeStep
from jaxrl.networks.policy_network import MASK


@dataclasses.dataclass(frozen=True, eq=False)
class _Source:
    game: Any
    obs: Any
    """The shapes of an observation."""


class PgxEnv(Env):
    """It observes the game's `observation`, and its legal actions as `action_mask`."""

    source: _Source = internal()

    @property
    def observation_space(self) -> spaces.Space:
        return foreign.space_of(self.source.obs)

    @property
    def action_space(self) -> spaces.Space:
        return spaces.Discrete(len(self.source.obs[MASK]))

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state = self.source.game.init(key)
        return state, _obs(state)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        state = self.source.game.step(state, action, key)
        return state, TimeStep(_obs(state), state.rewards[0], state.terminated, state.truncated)


def make(name: str, options: Mapping[str, Any]) -> PgxEnv:
    """Makes `pgx/ID`."""
    pgx = import_module("pgx", f"env 'pgx/{name}'", also_here=False)
    if name not in pgx.available_envs():
        raise unknown("env", f"pgx/{name}", [f"pgx/{known}" for known in pgx.available_envs()])
    return of_object(pgx.make(name), options)


def of_object(game: Any, options: Mapping[str, Any]) -> PgxEnv:
    foreign.refuse_settings(options)
    if game.num_players != 1:
        raise ConfigError(
            f"{type(game).__name__} is a game for {game.num_players} players, and jaxrl trains one policy with no"
            " self-play: choose a game for one, such as pgx/2048, or write a jaxrl.Env that plays the others' moves"
        )
    return PgxEnv(source=_Source(game, foreign.first_shapes(lambda key: _obs(game.init(key)))))


def _obs(state: Any) -> dict[str, jax.Array]:
    return {"observation": state.observation, MASK: state.legal_action_mask}
