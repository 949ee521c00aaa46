"""Turns what one Gymnasium env returns into arrays, or says what is wrong with it. Workers import this."""

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.envs.observations import Layout, Part
from jaxrl.envs.out_of_space import NO_STRAY, altered

Arrays = list[np.ndarray]
"""One observation, as an array for each part of the layout. They are copies, since envs may share a buffer."""


class Step(NamedTuple):
    obs: Arrays
    reward: float
    terminated: bool
    truncated: bool
    info: Any


def of_reset(layout: Layout, result: Any) -> Arrays:
    if not (isinstance(result, tuple | list) and len(result) == 2 and not _is_bare_observation(layout, result)):
        raise ConfigError(f"the env's reset must return (observation, info), and gave {_shown(result)}")
    return [_array(part, result[0], "reset") for part in layout.parts]


def of_step(layout: Layout, result: Any) -> Step:
    try:
        obs, earned, terminated, truncated, info = result
    except (TypeError, ValueError):
        raise ConfigError(
            f"the env's step must return (observation, reward, terminated, truncated, info), and gave {_shown(result)}"
        ) from None
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
    return Step([_array(part, obs, "step") for part in layout.parts], reward(earned), terminated, truncated, info)


def stacked(layout: Layout, observations: Sequence[Arrays]) -> Any:
    """Stacks observations into a batch that is nested as they are, and has the trainer's types."""
    columns = zip(*observations, strict=True)
    arrays = {part: _cast(part, np.array(column)) for part, column in zip(layout.parts, columns, strict=True)}
    return layout.map(arrays.__getitem__)


def as_float32(values: Any) -> np.ndarray:
    """Converts values to float32. One that is too large for it becomes infinite."""
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32)


def _is_bare_observation(layout: Layout, result: Sequence[Any]) -> bool:
    """Returns whether `reset` gave only an observation. A `Tuple` of two items looks like one with its info."""
    is_tuple = any(isinstance(key, int) for key in layout.parts[0].path[:1])
    return is_tuple and not isinstance(result[1], dict | None)


def _array(part: Part, obs: Any, source: str) -> np.ndarray:
    try:
        leaf = part.of(obs)
    except (LookupError, TypeError):
        raise ConfigError(
            f"the env's {source} gave no {part.name}, which its observation_space has: it gave {_shown(obs)}"
        ) from None
    if type(leaf) is np.ndarray and leaf.shape == part.shape and leaf.dtype.kind in "biuf":
        return leaf.copy()  # This usual case comes once for every env and step.
    if (array := _numbers(leaf)) is None:
        raise ConfigError(f"the env's {source} gave {_shown(leaf)} for {part.name}, which must be an array of numbers")
    if array.shape == part.shape:
        return array
    if array.size == 1 and set(part.shape) <= {1}:
        return array.reshape(part.shape)
    raise ConfigError(
        f"the env's {source} gave {part.name} of shape {array.shape}, and its space has {part.shape}: make them agree"
    )


def reward(value: Any) -> float:
    if isinstance(value, float):
        return value
    if (array := _numbers(value)) is None or array.size != 1:
        raise ConfigError(f"the env's step gave the reward {_shown(value)}: return one number on every branch")
    return float(array.item())


def _flag(name: str, value: Any) -> bool:
    try:
        return bool(value)
    except ValueError:
        raise ConfigError(f"the env's step gave {_shown(value)} for `{name}`: return one bool") from None


def _numbers(value: Any) -> np.ndarray | None:
    """Returns a new array, or None if the value is not numbers. Asked for floats, NumPy would turn None into NaN."""
    try:
        array = np.array(value)
        if array.dtype.kind in "biuf":
            return array
        return np.reshape([float(item) for item in array.flat], array.shape) if array.dtype.kind in "OV" else None
    except (TypeError, ValueError):
        return None


def _cast(part: Part, array: np.ndarray) -> np.ndarray:
    if part.dtype == "float32":
        return as_float32(array)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ConfigError(f"the env gave {part.name} a value that is not finite, and its space has only whole numbers")
    if not np.can_cast(array.dtype, part.dtype) and (value := altered(array, part, np)) != NO_STRAY:
        if part.kind == "discrete":
            raise ConfigError(f"the env gave {part.name} the value {value:g}, and its space has only whole numbers")
        raise ConfigError(
            f"the env gave {part.name} pixels that are not whole numbers from 0 to 255, such as {value:g}, and its"
            " space has bytes (uint8): give bytes, or declare a Box of floats"
        )
    return array.astype(part.dtype, copy=False)


def _shown(value: Any) -> str:
    return " ".join(reprlib.repr(value).split())
