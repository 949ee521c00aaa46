"""Recognises the env objects of other libraries by their interface, without importing any of those libraries."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.errors import ConfigError
from jaxrl.envs.adapters import brax_objects, gymnax, jumanji, pgx
from jaxrl.envs.base import Env

_INTERFACES = (
    (gymnax, ("reset", "step", "default_params", "action_space")),
    (pgx, ("init", "step", "num_players")),
    (jumanji, ("reset", "step", "observation_spec", "action_spec")),
    (brax_objects, ("reset", "step", "action_size")),
)
_ACCEPTED = (
    "a jaxrl.Env; an env with gymnax's interface, as in Craftax and Kinetix, or the pair of it and its parameters; an"
    " env of brax, Playground, Jumanji or Pgx; a gymnasium.vector.VectorEnv; or a function that makes one of those or"
    " a gymnasium.Env"
)


def is_pair(given: Any) -> bool:
    """Returns whether this is what `gymnax.make` returns: an env and its parameters."""
    return isinstance(given, tuple) and len(given) == 2 and _adapter(given[0]) is gymnax and not _adapter(given[1])


def adapted(given: Any, options: Mapping[str, Any], name: str) -> Env:
    """Returns the object as one of our envs, with its `env.KEY` options. `name` is what errors call it."""
    if is_pair(given):
        return gymnax.of_object(given[0], options, given[1])
    if adapter := _adapter(given):
        env: Env = adapter.of_object(given, options)
        return env
    what = f"an object of type {type(given).__name__}"
    raise ConfigError(f"env {name!r} gives {what}, which is no env that jaxrl knows: use {_ACCEPTED}")


def _adapter(given: Any) -> Any:
    return next((module for module, names in _INTERFACES if all(hasattr(given, name) for name in names)), None)
