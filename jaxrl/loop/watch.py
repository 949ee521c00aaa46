"""Looks at a run's first observations and at each chunk's metrics, for faults that would let it train on in silence."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl import configurable
from jaxrl.algorithms.base import Algorithm
from jaxrl.config.errors import ConfigError
from jaxrl.configurable.tracing import is_ours
from jaxrl.envs import out_of_space
from jaxrl.envs.batched import Batched
from jaxrl.loop.rollout import STRAY

_EARLY_STEPS = 1000
"""Within this many steps of each env, NaN for a whole number ends the run. Later it is taken for a blow-up."""
_ENOUGH_STEPS = 32
"""A run ends if this many of its first env steps, and all that came with them, were not finite."""
_NEEDS_NORMALISING = 1e5


class Watch:
    """Refuses a fault that spoils a run, and warns once of any other. Arrays have the member axis first."""

    def __init__(self, algo: Algorithm, envs: Batched) -> None:
        self._algo, self._envs, self._space = algo, envs, envs.env.observation_space
        self._told: set[str] = set()
        self._iterations: int | None = None
        """This counts the iterations since the start of the run, and is None in a run that was resumed."""
        self._any_finite = False

    def check_start(self, obs: Any) -> None:
        """Refuses first observations that are not finite or outside a discrete space, or too large for the network."""
        self._iterations, self._any_finite = 0, False
        for part, limit in self._envs.limits.obs.items():
            sizes = np.abs(part.of(obs))
            if not (sizes < limit).all():
                raise ConfigError(
                    f"the env's reset gave {part.name} the value {part.of(obs)[~(sizes < limit)][0]:g}, which is not"
                    " finite or too large to learn from in float32: correct it, or scale it down"
                )
            if sizes.max(initial=0) > _NEEDS_NORMALISING and part.kind == "vector" and not self._algo.normalize_obs:
                words = (
                    f"the env's {part.name} is as large as {sizes.max():g}, and a network learns badly from that: set"
                    " algo.normalize_obs=true, or scale it down"
                )
                # A user's own algorithm or network may scale it.
                if is_ours(self._algo) and not configurable.settings(self._algo).get("network"):
                    raise ConfigError(words)
                self._warn(f"size of {part.name}", words)
        self.check_strays(out_of_space.strays(self._space, obs, np), early=True)

    def check_chunk(self, metrics: Mapping[str, np.ndarray], count: int, frozen: Sequence[bool]) -> None:
        """Looks for faults in a chunk's metrics, of which the first `count` iterations are filled."""
        metrics = {name: values[:, :count] for name, values in metrics.items()}
        strays = {name.removeprefix(STRAY): values for name, values in metrics.items() if name.startswith(STRAY)}
        if self._iterations is not None:
            early = max(-(-_EARLY_STEPS // self._algo.rollout_steps) - self._iterations, 0)
            self.check_strays({name: values[:, :early] for name, values in strays.items()}, early=True)
            self._iterations += count
            self._check_any_finite(metrics["env/nonfinite"], self._iterations)
        self.check_strays(strays, early=False)
        if not is_ours(self._algo):
            self._check_metrics(metrics, frozen)

    def check_strays(self, strays: Mapping[str, np.ndarray], early: bool) -> None:
        """Warns of observations outside their space, and refuses those that the policy cannot see as they are."""
        if not early:
            strays = {
                name: np.where(np.isfinite(values), values, out_of_space.NO_STRAY) for name, values in strays.items()
            }
        if found := {name: values for name, values in strays.items() if (values != out_of_space.NO_STRAY).any()}:
            for part, words in out_of_space.describe_strays(self._space, found).items():
                if out_of_space.is_lost(part, found[part.name]):
                    raise ConfigError(words)
                self._warn(part.name, words)

    def _check_any_finite(self, nonfinite: np.ndarray, iterations: int) -> None:
        steps = self._envs.num_envs * self._algo.rollout_steps
        self._any_finite |= bool((nonfinite < steps).any())
        if not self._any_finite and iterations * steps >= _ENOUGH_STEPS:
            raise ConfigError(
                f"each of the env's first {iterations * steps:,} steps gave an observation or reward that is not"
                " finite, or too large to learn from in float32: correct it, or scale it down"
            )

    def _check_metrics(self, metrics: Mapping[str, np.ndarray], frozen: Sequence[bool]) -> None:
        healthy = ~(metrics["diverged"].any(axis=1) | np.array(frozen[: len(metrics["diverged"])]))
        counted = healthy[:, None] & (metrics["train/updates"] > 0)
        for name, values in metrics.items():
            if name.startswith("train/") and not np.isfinite(values[counted]).all():
                self._warn(name, f"the metric {name} was not finite, and is logged as null where so. Training goes on")

    def _warn(self, subject: str, words: str) -> None:
        if subject not in self._told:
            self._told.add(subject)
            warnings.warn(words, stacklevel=1)
