"""A run's programs, compiled ahead of time so that compiling is timed apart from training."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import psutil

from jaxrl.algorithms.base import Algorithm
from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError
from jaxrl.envs.autoreset import AutoReset
from jaxrl.training.evaluation import evaluate
from jaxrl.training.state import TrainState, init
from jaxrl.training.step import chunk

_CPU_OPTIONS = {
    # By default XLA orders the operations so that threads can share them. A small network's operations take less time
    # than handing them over, and in this order an update runs 1.5 times as fast.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # A preference: without AVX-512 it changes nothing.
    "xla_cpu_prefer_vector_width": 512,
}


@contextlib.contextmanager
def on(device: Any) -> Iterator[None]:
    """Computes on `device`, and in 32 bits whatever the user's JAX is set to."""
    with jax.default_device(device), jax.enable_x64(False):
        yield


class Programs:
    """Start, train and score. Another seed, rate or length of run reuses what the process has compiled."""

    def __init__(
        self, device: Any, algo: Algorithm, envs: AutoReset, iterations: int, seed: int, eval_episodes: int
    ) -> None:
        self._device = device
        self._start_arguments = (algo, envs, np.int32(iterations), np.int32(seed))
        self._score_arguments = (envs.replace(num_envs=eval_episodes), np.int32(seed))
        with on(device), ThreadPoolExecutor() as pool:  # One program compiles while the next is traced.

            def build(function: Callable[..., Any], *arguments: Any) -> Any:
                return pool.submit(_jit(function, device.platform).lower(*arguments).compile)

            state = _start.eval_shape(*self._start_arguments)
            jobs = [build(_start, *self._start_arguments), build(chunk, state, np.int32(0))]
            jobs += [build(_score, state.agent.policy, *self._score_arguments)] if eval_episodes else []
            self._start, self._chunk, *self._score = (job.result() for job in jobs)
        self._check_memory()

    def start(self) -> TrainState:
        with on(self._device):
            return jax.block_until_ready(self._start(*self._start_arguments))

    def train(self, state: TrainState, iterations: int) -> tuple[TrainState, dict[str, np.ndarray]]:
        """Runs a chunk, and waits for it."""
        state, metrics = self._chunk(state, np.int32(iterations))
        return jax.block_until_ready(state), jax.device_get(metrics)

    def score(self, policy: Policy) -> float | None:
        """The mean return of the evaluation episodes, if there are any."""
        with on(self._device):
            return float(self._score[0](policy, *self._score_arguments)) if self._score else None

    def _check_memory(self) -> None:
        sizes = self._chunk.memory_analysis()
        needed = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
        limit = (self._device.memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total
        if needed > limit:
            raise ConfigError(
                f"this run needs {needed / 1e9:,.1f} GB of memory, and the device has {limit / 1e9:,.1f}:"
                " lower num_envs, algo.rollout_steps or algo.hidden"
            )


@functools.cache
def _jit(function: Callable[..., Any], platform: str) -> Any:
    return jax.jit(function, compiler_options=_CPU_OPTIONS if platform == "cpu" else None)


@jax.jit
def _start(algo: Algorithm, envs: AutoReset, iterations: jax.Array, seed: jax.Array) -> TrainState:
    return init(algo, envs, iterations, jax.random.key(seed))


def _score(policy: Policy, envs: AutoReset, seed: jax.Array) -> jax.Array:
    # Training takes the first splits of the seed's key, and those equal its first folds.
    return evaluate(policy, envs, jax.random.fold_in(jax.random.key(seed), 2**31 - 1)).mean()
