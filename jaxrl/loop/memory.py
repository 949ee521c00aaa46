"""Works out how many members fit in memory, from their shapes alone."""

from typing import Any

import jax
import psutil

from jaxrl.algorithms.parts.replay import ReplayBuffer
from jaxrl.config.errors import ConfigError
from jaxrl.loop.state import TrainState
from jaxrl.machine import cgroups

_SPARE = 0.8
"""A group or a suggested size takes only this share of the free memory, so that it still fits on the next try."""


def check(device: Any, state: TrainState, working_bytes: int = 0, members: float = 1) -> None:
    """Raises ConfigError, with a setting that would fit, if that many members do not fit on the device.

    `state` holds one member's shapes. `working_bytes` is what the compiled step needs beside it, or 0 before compiling.
    """
    rollout = state.algo.rollout_steps * size(state.env_state.obs)
    needed, limit = members * (size(state) + (working_bytes or rollout)), available(device)
    if needed <= limit:
        return
    fix = _smaller(state, working_bytes, limit / members) or "lower num_envs, algo.rollout_steps or algo.hidden"
    raise ConfigError(f"this run needs {needed / 1e9:,.1f} GB of memory, and {limit / 1e9:,.1f} are free: {fix}")


def _smaller(state: TrainState, working_bytes: int, room: float) -> str | None:
    """Returns a setting with which one member fits. Before compiling, the step's needs are a generous guess."""
    sizes = state.algo.sizes_of_update()
    nodes = jax.tree.leaves(state.agent, is_leaf=lambda node: isinstance(node, ReplayBuffer))
    replay = next((node for node in nodes if isinstance(node, ReplayBuffer)), None)
    if sizes.buffer_size and replay is not None:
        others = size(state) + working_bytes - size(replay)
        if (slots := int(_SPARE * (room - others) / size(replay) * replay.steps.reward.size)) > 0:
            return f"algo.buffer_size={round(slots, 2 - len(str(slots)))} fits"
    steps, fixed = state.algo.rollout_steps, size(state.agent)
    samples = steps * (size(state.env_state.obs) + 4 * state.envs.num_envs * (sum(state.algo.hidden) + 16))
    growing = size(state.env_state) + (working_bytes or 8 * (samples + size(state.env_state)))
    count = int(_SPARE * (room - fixed) / growing * state.envs.num_envs)
    if count < 1:
        return None
    count = 2 ** (count.bit_length() - 1)
    if sizes.epochs and count * steps < sizes.batch_size:  # A minibatch of a rollout cannot be larger than it.
        return f"num_envs={count} algo.batch_size={count * steps} fits"
    return f"num_envs={count} fits"


def members_that_fit(device: Any, state: TrainState, working_bytes: int = 0) -> int:
    """Returns at least 1. On a CPU, memory must also hold the copy of the state that a checkpoint is written from."""
    copies = 2 if device.platform == "cpu" else 1
    return max(int(_SPARE * available(device) / (copies * size(state) + working_bytes)), 1)


def available(device: Any) -> int:
    return int((device.memory_stats() or {}).get("bytes_limit") or available_on_host())


def available_on_host() -> int:
    """Returns the free memory, or what a container's or a cluster job's limit leaves of it."""
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in cgroups.memory_limits())])


def size(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
