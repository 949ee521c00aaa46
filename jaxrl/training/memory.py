"""Works out how many members fit, from their shapes alone."""

from typing import Any

import jax
import psutil

from jaxrl.config.errors import ConfigError
from jaxrl.training import cgroups
from jaxrl.training.state import TrainState

_SPARE = 0.8
"""The share of the room that a batch or a suggested buffer takes, so that it still fits on the next try."""


def check(device: Any, state: TrainState, working_bytes: int = 0, members: float = 1) -> None:
    """`state` holds one member's shapes, and `working_bytes` is what the compiled step needs for each beside it."""
    needed, limit = members * (size(state) + working_bytes), available(device)
    if needed <= limit:
        return
    fix = "lower num_envs, algo.rollout_steps, algo.batch_size or algo.hidden"
    if (replay := getattr(state.agent, "replay", None)) is not None:
        slots = int(_SPARE * ((limit - needed) / members + size(replay)) / size(replay) * replay.steps.reward.size)
        if slots > 0:
            fix = f"algo.buffer_size={round(slots, 2 - len(str(slots)))} fits"
    raise ConfigError(f"this run needs {needed / 1e9:,.1f} GB of memory, and {limit / 1e9:,.1f} are free: {fix}")


def members_that_fit(device: Any, state: TrainState, working_bytes: int = 0) -> int:
    """At least one. A CPU's memory also holds the copy of the state that a checkpoint is written from."""
    copies = 2 if device.platform == "cpu" else 1
    return max(int(_SPARE * available(device) / (copies * size(state) + working_bytes)), 1)


def available(device: Any) -> int:
    return int((device.memory_stats() or {}).get("bytes_limit") or available_on_host())


def available_on_host() -> int:
    """The free memory, or what a container's or a cluster job's limit leaves of it."""
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in cgroups.memory_limits())])


def size(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
