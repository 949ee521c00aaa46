"""Recognises the env objects of other libraries by their interface, without importing any of those libraries."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from jaxrl.config import equality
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


def takes(given: Any, options: Mapping[str, Any]) -> bool:
    """Returns whether this is an object whose adapter knows all these options."""
    env = given[0] if is_pair(given) else given
    if _adapter(env) is gymnax:
        return options.keys() <= gymnax.fields_of(env.default_params).keys()
    return _adapter(env) is brax_objects and options.keys() <= {"max_episode_steps"}


def is_pair(given: Any) -> bool:
    """Returns whether this is what `gymnax.make` returns: an env and its parameters."""
    return isinstance(given, tuple) and len(given) == 2 and _adapter(given[0]) is gymnax and not _adapter(given[1])


def adapted(given: Any, options: Mapping[str, Any], name: str) -> Env:
    """Returns the object as one of our envs, with its `env.KEY` options. `name` is what errors call it."""
    if is_pair(given):
        if not isinstance(given[1], wanted := type(given[0].default_params)):
            raise ConfigError(f"the env needs parameters of the type {wanted.__module__}.{wanted.__name__}: give those")
        return gymnax.of_object(given[0], options, given[1])
    if adapter := _adapter(given):
        env: Env = adapter.of_object(given, options)
        return env
    what = f"an object of type {type(given).__name__}"
    raise ConfigError(f"env {name!r} gives {what}, which is no env that jaxrl knows: use {_ACCEPTED}")


def name_of(given: Any) -> str | None:
    """Returns the name that a run stores for such an object, or None for any other. Reports tell tasks apart by it."""
    env, params = given if is_pair(given) else (given, None)
    if isinstance(env, VectorEnv):
        library, words = "vector", _task_of(env.unwrapped)
    elif not isinstance(env, type | Env | gymnasium.Env) and _adapter(env):
        chain = [env]
        while inner := next(filter(_adapter, map(getattr(chain[-1], "__dict__", {}).get, ("_env", "env"))), None):
            chain.append(inner)
        library, words = type(chain[-1]).__module__.partition(".")[0], [type(one).__name__ for one in chain[::-1]]
        for name, value in vars(params).items() if dataclasses.is_dataclass(params) else ():
            if isinstance(value, int | float) and not equality.same(value, getattr(env.default_params, name, None)):
                words.append(f"{name}-{value}")
    else:
        return None
    return f"{library}:<{re.sub(r'[^ .0-9A-Za-z_-]', '-', ' '.join(words))}>"


def _task_of(envs: Any) -> list[str]:
    if isinstance(envs, SyncVectorEnv | AsyncVectorEnv):  # An instance's text ends in <Class<ID>> or <Class instance>.
        return re.findall(r"<([^<>]+?)(?: instance)?>", envs.call("__str__")[0])[-1:]
    stated = getattr(envs.spec, "id", None) or getattr(envs, "config", {}).get("task")
    return [type(envs).__name__, *[stated] * isinstance(stated, str)]  # type: ignore[list-item]


def _adapter(given: Any) -> Any:
    if callable(getattr(given, "observation_spec", None)):  # That is dm_env's interface, which resembles Jumanji's.
        return None
    return next((module for module, names in _INTERFACES if all(hasattr(given, name) for name in names)), None)
