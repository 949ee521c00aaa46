"""What the adapters of other libraries' JAX envs share: plain observations, their spaces, and metrics."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import settings_of
from jaxrl.config.settings import WrapperSettings
from jaxrl.envs.observations import is_image


def plain(obs: Any) -> Any:
    """Returns an observation with a dictionary for each record in it. Fields that are None are left out."""
    if dataclasses.is_dataclass(obs):
        obs = {field.name: getattr(obs, field.name) for field in dataclasses.fields(obs)}
    elif hasattr(obs, "_asdict"):
        obs = obs._asdict()
    if isinstance(obs, Mapping):
        return {key: plain(value) for key, value in obs.items() if value is not None}
    return tuple(map(plain, obs)) if isinstance(obs, tuple | list) else jnp.asarray(obs)


def first_shapes(reset: Callable[[jax.Array], Any]) -> Any:
    """Returns the shapes of what `reset(key)` gives. The first use may come from inside someone's trace."""
    with jax.core.eval_context(), jax.enable_x64(False):
        return jax.eval_shape(reset, jax.random.key(0))


def space_of(obs: Any) -> spaces.Space:
    """Returns the space of plain observations with these shapes and types."""
    if isinstance(obs, dict):
        return spaces.Dict({key: space_of(value) for key, value in obs.items()})
    if isinstance(obs, tuple):
        return spaces.Tuple(map(space_of, obs))
    if obs.dtype == bool:  # As bytes, an image takes a quarter of the room.
        return spaces.Box(0, 1, obs.shape, np.uint8 if is_image(obs.shape, of_bytes=False) else np.float32)
    return spaces.Box(0, 255, obs.shape, np.uint8) if obs.dtype == np.uint8 else spaces.Box(-np.inf, np.inf, obs.shape)


def metrics(info: Mapping[Any, Any], prefix: str = "") -> dict[str, jax.Array]:
    """Returns the entries that are one number or flag. Those of a nested dictionary are named `outer/inner`."""
    found: dict[str, jax.Array] = {}
    for name, value in info.items():
        if isinstance(value, Mapping):
            found |= metrics(value, f"{prefix}{name}/")
        elif _is_number(value):
            found[f"{prefix}{name}"] = jnp.asarray(value, jnp.float32)
    return found


def _is_number(value: Any) -> bool:
    is_array = isinstance(value, int | float | np.number | np.bool_ | jax.Array) and np.shape(value) == ()
    return is_array and not jax.dtypes.issubdtype(jnp.result_type(value), jax.dtypes.prng_key)


def refuse_settings(options: Mapping[str, Any], *known: str) -> None:
    """Refuses each `env.KEY` but the `known` ones, since the env has been made already."""
    for key in sorted(options.keys() - set(known)):
        error = unknown("setting", f"env.{key}", [f"env.{name}" for name in (*known, *settings_of(WrapperSettings))])
        raise ConfigError(f"{error} (give the env's own arguments where you make it)")
