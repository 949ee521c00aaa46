"""Finds strays: observed values outside their space. It works on NumPy's arrays and JAX's, and imports no JAX."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl.envs.observations import Layout, Part

NO_STRAY = np.finfo(np.float32).min
"""What `strays` gives when no value left its space. It is the least float, so a maximum keeps any real value."""
_SLACK = 1e-5


def strays(space: spaces.Space, obs: Any, xp: Any) -> dict[str, Any]:
    """Returns, for each bounded array of a batch of observations, a value outside its bounds, or NO_STRAY.

    `xp` is NumPy or `jax.numpy`. A `Box` is given a little slack for rounding.
    """
    found = {}
    for part in Layout.from_space(space).parts:
        low, high = _bounds(part, part.of(space))
        if np.isfinite([low, high]).any():
            leaf = part.of(obs).astype(np.float32)
            slack = 0 if part.kind == "discrete" else _SLACK * abs(leaf)
            outside = (leaf + slack < low) | (leaf - slack > high)
            found[part.name] = xp.max(xp.where(outside, leaf, NO_STRAY), initial=NO_STRAY)
    return found


def altered(leaf: Any, part: Part, xp: Any) -> Any:
    """Returns a value that the part's integer type cannot hold, such as 0.5, or NO_STRAY. NaN becomes infinity."""
    leaf, held = leaf.astype(np.float32), np.iinfo(part.dtype)
    lost = (leaf != xp.floor(leaf)) | (leaf < float(held.min)) | (leaf > float(held.max))
    return xp.max(xp.where(lost, xp.where(xp.isfinite(leaf), leaf, np.inf), NO_STRAY), initial=NO_STRAY)


def is_lost(part: Part, found: Any) -> bool:
    """Returns whether the policy cannot see these strays as they were given, so that they must be refused.

    That holds for a discrete value, and for a pixel that no byte can hold. Any other value only leaves its bounds.
    """
    values = np.asarray(found)[np.asarray(found) != NO_STRAY]
    return part.kind == "discrete" or (part.dtype == "uint8" and bool(altered(values, part, np) != NO_STRAY))


def describe_strays(space: spaces.Space, found: Mapping[str, Any]) -> dict[Part, str]:
    """Returns a sentence for each part that left its space. `found` has arrays of the values that `strays` gives."""
    values = {name: np.max(array, initial=NO_STRAY) for name, array in found.items()}
    parts = [part for part in Layout.from_space(space).parts if values.get(part.name, NO_STRAY) != NO_STRAY]
    return {part: _words(part, part.of(space), values[part.name]) for part in parts}


def _words(part: Part, space: spaces.Space, value: float) -> str:
    start = f"the env gave {part.name} the value {value:.8g}, which is outside its space {space}"
    if part.kind == "discrete":
        return (
            f"{start}, of whole numbers from {part.low} to {part.high}. The policy cannot tell such values apart:"
            " correct the observation, or the space's size and `start`"
        )
    if part.dtype == "uint8":
        return f"{start}. Its pixels are held as bytes: give whole numbers in that range, or declare a Box of floats"
    return f"{start}: correct the observation or the space"


def _bounds(part: Part, space: Any) -> tuple[np.ndarray, np.ndarray]:
    if part.kind == "discrete":
        low, high = np.reshape(part.low, part.shape), np.reshape(part.high, part.shape)
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.array(0), np.array(1)
    elif part.dtype == "uint8" and (space.low == 0).all() and (space.high == 255).all():
        low, high = np.array(-np.inf), np.array(np.inf)  # No byte can leave this space, so no image need be read.
    else:
        low, high = space.low, space.high
    with np.errstate(over="ignore"):
        return low.astype(np.float32), high.astype(np.float32)
