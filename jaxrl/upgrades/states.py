"""Upgrades the arrays of a stored training state, which are named as by `loop.state.named`."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

_CONTINUES_FROM_ZEROS = {
    ".physics.engine": False,  # Format 2 left out C MuJoCo's delays and the state of its plug-ins.
    ".time_rest": True,  # Format 4 added it.
}
"""The endings of the envs' leaves that a checkpoint may lack, and whether zeros continue its episodes exactly."""
_DROPPED = (".ended",)  # Up to format 4, a Playground env kept this flag.


class Added(NamedTuple):
    arrays: dict[str, np.ndarray]
    ends_episodes: bool
    """Whether the arrays only fill the places of lost ones, so that new episodes must begin."""


def dropped(stored: Collection[str], shapes: Mapping[str, Any]) -> set[str]:
    """Returns those of the `stored` leaves that today's state, given as `shapes`, does without."""
    return {name for name in stored if name not in shapes and name.startswith("env_state.") and name.endswith(_DROPPED)}


def added(stored: Collection[str], shapes: Mapping[str, Any]) -> Added:
    """Returns zeros for those of today's leaves, given as `shapes`, that came after the `stored` ones."""
    found = {
        name: continues
        for name in shapes.keys() - stored
        for ending, continues in _CONTINUES_FROM_ZEROS.items()
        if name.startswith("env_state.") and name.endswith(ending)
    }
    return Added({name: np.zeros(shapes[name].shape, shapes[name].dtype) for name in found}, not all(found.values()))
