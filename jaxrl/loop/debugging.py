"""`debug=true`: a small run, one operation at a time, which stops at the first NaN."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxrl.algorithms.base import Algorithm, Metrics
from jaxrl.config.settings import RunSettings
from jaxrl.loop.programs import Programs, on
from jaxrl.loop.state import TrainState, init
from jaxrl.loop.step import step

_ITERATIONS, _ENVS = 2, 2
_SIZES = {
    "rollout_steps": 4,
    "sequence_steps": 2,
    "batch_size": 8,
    "epochs": 1,
    "gradient_steps": 1,
    "policy_delay": 1,
    "learning_starts": 0,
    "buffer_size": 64,
}


def shrink(settings: RunSettings, algo: Algorithm) -> tuple[RunSettings, Algorithm]:
    """Whatever the sizes were, so that `debug=true` can be added to a line that fails."""
    sizes = {name: size for name, size in _SIZES.items() if hasattr(algo, name)}
    algo = algo.replace(**sizes)
    steps = _ITERATIONS * _ENVS * algo.rollout_steps
    small = {"num_envs": _ENVS, "total_steps": steps, "num_devices": 1, "eval_episodes": 0, "eval_every": 0}
    return dataclasses.replace(settings, **small), algo  # type: ignore[arg-type]


class Uncompiled(Programs):
    """For one member on one device."""

    def compile(self) -> Self:
        self._first = lambda start: init(start.algo, start.envs, start.iterations, jax.random.key(start.seed))
        return self

    @property
    def working_bytes(self) -> int:
        return 0

    def train(self, state: TrainState, frozen: Sequence[bool], iterations: int) -> tuple[TrainState, Metrics]:
        rows: list[Any] = []
        with on(self._spread.device), jax.disable_jit(), jax.debug_nans(True):
            for _ in range(iterations):
                state, metrics = step(state)
                rows.append(metrics)
        return state, jax.tree.map(lambda *values: np.stack(values)[None], *rows)
