"""Implements `debug=true`: a small run that goes one operation at a time, and stops at the first NaN."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxrl.algorithms.base import Algorithm, Metrics
from jaxrl.config.settings import RunSettings
from jaxrl.loop.programs import Programs, first_state, on
from jaxrl.loop.state import TrainState
from jaxrl.loop.step import step

_ITERATIONS, _ENVS = 2, 2


def shrink(settings: RunSettings, algo: Algorithm) -> tuple[RunSettings, Algorithm]:
    """Returns tiny settings whatever the sizes were, so that `debug=true` can be added to a line that fails."""
    algo = algo.shrunk_for_debugging()
    steps = _ITERATIONS * _ENVS * algo.rollout_steps
    small = {"num_envs": _ENVS, "total_steps": steps, "num_devices": 1, "eval_episodes": 0, "eval_every": 0}
    return dataclasses.replace(settings, **small), algo  # type: ignore[arg-type]


class Uncompiled(Programs):
    """Stands in for the compiled programs, for one member on one device."""

    def compile(self) -> Self:
        self._first = first_state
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
