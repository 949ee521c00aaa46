"""Refuses a run that cannot fit, from its shapes alone."""

from typing import Any

import jax
import psutil

from jaxrl.config.errors import ConfigError
from jaxrl.training.state import TrainState

_SPARE = 0.8
"""The share of the room that a suggested buffer takes, so that it still fits on the next try."""


def check(device: Any, state: TrainState, working_bytes: int = 0) -> None:
    """`state` holds shapes. `working_bytes` is what the compiled step needs beside it."""
    needed, limit = _size(state) + working_bytes, available(device)
    if needed <= limit:
        return
    fix = "lower num_envs, algo.rollout_steps, algo.batch_size or algo.hidden"
    if (replay := getattr(state.agent, "replay", None)) is not None:
        slots = int(_SPARE * (limit - needed + _size(replay)) / _size(replay) * replay.steps.reward.size)
        if slots > 0:
            fix = f"algo.buffer_size={round(slots, 2 - len(str(slots)))} fits"
    raise ConfigError(f"this run needs {needed / 1e9:,.1f} GB of memory, and {limit / 1e9:,.1f} are free: {fix}")


def available(device: Any) -> int:
    return int((device.memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().available)


def _size(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
