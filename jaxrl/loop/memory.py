"""Works out how many members fit in memory, from their shapes alone."""

from typing import Any, NamedTuple

import jax
import psutil

from jaxrl.algorithms.parts.replay import ReplayBuffer
from jaxrl.config.errors import ConfigError
from jaxrl.loop.state import TrainState
from jaxrl.machine import backend, cgroups

_SPARE = 0.8
"""A group or a suggested size takes only this share of the free memory, so that it still fits on the next try."""


class _Memory(NamedTuple):
    """The bytes of one device."""

    for_jax: float
    whole: float
    beside_jax: float
    """What JAX has not taken yet. It never gives back what it took, which by default is all of its share at once."""


def check(device: Any, state: TrainState, working_bytes: int = 0, members: float = 1, outside: int = 0) -> None:
    """Raises ConfigError, with a setting that would fit, if that many members do not fit on the device.

    `state` holds one member's shapes. `working_bytes` is what the compiled step needs beside it, or 0 before compiling.
    `outside` is what its physics allocates without JAX.
    """
    rollout = state.algo.rollout_steps * size(state.env_state.obs)
    inside, memory = size(state) + (working_bytes or rollout), _memory(device)
    # JAX's own share must hold its part, and the whole device both parts.
    for extra, limit in ((0, memory.for_jax), (outside, memory.whole)):
        if (needed := members * (inside + extra)) > limit:
            fix = _smaller(state, working_bytes, limit / members, extra)
            fix = fix or "lower num_envs, algo.rollout_steps or algo.hidden"
            raise ConfigError(
                f"this run needs {needed / 1e9:,.1f} GB of memory, and {limit / 1e9:,.1f} are free: {fix}"
            )
    if members * outside > memory.beside_jax:
        raise ConfigError(
            f"MuJoCo Warp needs {members * outside / 1e9:,.1f} GB of the GPU's memory, and JAX has left it"
            f" {memory.beside_jax / 1e9:,.1f}: set XLA_PYTHON_CLIENT_PREALLOCATE=false before JAX starts, or lower"
            " num_envs"
        )


def _smaller(state: TrainState, working_bytes: int, room: float, outside: int) -> str | None:
    """Returns a setting with which one member fits. Before compiling, the step's needs are a generous guess."""
    sizes = state.algo.sizes_of_update()
    nodes = jax.tree.leaves(state.agent, is_leaf=lambda node: isinstance(node, ReplayBuffer))
    replay = next((node for node in nodes if isinstance(node, ReplayBuffer)), None)
    if sizes.buffer_size and replay is not None:
        others = size(state) + working_bytes + outside - size(replay)
        if (slots := int(_SPARE * (room - others) / size(replay) * replay.steps.reward.size)) > 0:
            return f"algo.buffer_size={round(slots, 2 - len(str(slots)))} fits"
    steps, fixed = state.algo.rollout_steps, size(state.agent)
    samples = steps * (size(state.env_state.obs) + 4 * state.envs.num_envs * (sum(state.algo.hidden) + 16))
    growing = size(state.env_state) + outside + (working_bytes or 8 * (samples + size(state.env_state)))
    count = int(_SPARE * (room - fixed) / growing * state.envs.num_envs)
    if count < 1:
        return None
    count = 2 ** (count.bit_length() - 1)
    if sizes.epochs and count * steps < sizes.batch_size:  # A minibatch of a rollout cannot be larger than it.
        return f"num_envs={count} algo.batch_size={count * steps} fits"
    return f"num_envs={count} fits"


def members_that_fit(device: Any, state: TrainState, working_bytes: int = 0, outside: int = 0) -> int:
    """Returns at least 1. On a CPU, memory must also hold the copy of the state that a checkpoint is written from."""
    copies = 2 if device.platform == "cpu" else 1
    inside, memory = copies * size(state) + working_bytes, _memory(device)
    most = min(memory.for_jax / inside, memory.whole / (inside + outside), memory.beside_jax / max(outside, 1))
    return max(int(_SPARE * most), 1)


def _memory(device: Any) -> _Memory:
    for_jax, stats = available(device), device.memory_stats() or {}
    if device.platform != "gpu" or not stats.get("bytes_limit"):
        return _Memory(for_jax, for_jax, for_jax)
    whole = for_jax / backend.gpu_memory_fraction()
    return _Memory(for_jax, whole, whole - stats.get("pool_bytes", 0))


def available(device: Any) -> int:
    return int((device.memory_stats() or {}).get("bytes_limit") or available_on_host())


def available_on_host() -> int:
    """Returns the free memory, or what a container's or a cluster job's limit leaves of it."""
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in cgroups.memory_limits())])


def size(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
