"""A run's programs, compiled ahead of time so that compiling is timed apart from training."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxrl.algorithms.base import Algorithm
from jaxrl.algorithms.policy import Policy
from jaxrl.envs.batched import Batched
from jaxrl.envs.loading import AnyEnv, batch, raise_failure
from jaxrl.training import memory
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
        self, device: Any, algo: Algorithm, envs: Batched, iterations: int, seed: int, eval_episodes: int
    ) -> None:
        self._device, self._env = device, envs.env
        self._start_arguments = (algo, envs, np.int32(iterations), np.int32(seed))
        self._score_arguments = (batch(envs.env, eval_episodes, for_evaluation=True), np.int32(seed))
        with on(device), ThreadPoolExecutor() as pool:  # One program compiles while the next is traced.

            def build(function: Callable[..., Any], *arguments: Any) -> Any:
                return pool.submit(_jit(function, device.platform).lower(*arguments).compile)

            state = _start.eval_shape(*self._start_arguments)
            memory.check(device, state)
            jobs = [build(_start, *self._start_arguments), build(chunk, state, np.int32(0))]
            jobs += [build(_score, state.agent.policy, *self._score_arguments)] if eval_episodes else []
            self._start, self._chunk, *self._score = (job.result() for job in jobs)
        memory.check(device, state, self._chunk.memory_analysis().temp_size_in_bytes)

    def start(self) -> TrainState:
        return self._finished(self._start, *self._start_arguments)

    def train(self, state: TrainState, iterations: int) -> tuple[TrainState, dict[str, np.ndarray]]:
        """Runs a chunk, and waits for it. The old state is used up, so that a replay buffer is never copied."""
        state, metrics = self._chunk(state, np.int32(iterations))
        return jax.block_until_ready(state), jax.device_get(metrics)

    def score(self, policy: Policy) -> float:
        """The mean return of the evaluation episodes."""
        return float(np.asarray(self._finished(self._score[0], policy, *self._score_arguments), np.float64).mean())

    def _finished(self, program: Callable[..., Any], *arguments: Any) -> Any:
        with on(self._device):
            result = jax.block_until_ready(program(*arguments))
        raise_failure(self._env)
        return result


def score_once(device: Any, policy: Policy, env: AnyEnv, episodes: int, seed: int) -> np.ndarray:
    """The returns of the episodes that a run with this seed is evaluated on."""
    with on(device):
        arguments = (jax.device_get(policy), batch(env, episodes, for_evaluation=True), np.int32(seed))
        returns = np.asarray(_jit(_score, device.platform)(*arguments), np.float64)
    raise_failure(env)
    return returns


@functools.cache
def _jit(function: Callable[..., Any], platform: str) -> Any:
    options = _CPU_OPTIONS if platform == "cpu" else None
    return jax.jit(function, compiler_options=options, donate_argnums=0 if function is chunk else ())


@jax.jit
def _start(algo: Algorithm, envs: Batched, iterations: jax.Array, seed: jax.Array) -> TrainState:
    return init(algo, envs, iterations, jax.random.key(seed))


def _score(policy: Policy, envs: Batched, seed: jax.Array) -> jax.Array:
    # Training takes the first splits of the seed's key, and those equal its first folds.
    return evaluate(policy, envs, jax.random.fold_in(jax.random.key(seed), 2**31 - 1))
