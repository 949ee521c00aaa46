"""Turns the metrics of single iterations into the rows of a run's log."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

Row = dict[str, Any]

GIVEN = "given/"
"""Before the name of a metric that some steps lack, this names the metric by which its total is divided."""
_COUNTS = ("train/episodes", "train/updates", "train/capped_obs", "train/capped_rewards", "env/nonfinite")
_EPISODE_SUMS = {"train/return_sum": "train/return", "train/length_sum": "train/episode_length"}
_WHOLE = ("whole/episodes", "whole/return_sum")
"""These are of the episodes that did not blow up."""


@dataclasses.dataclass
class Window:
    """Sums one member's metrics since its last row. How the iterations were split into chunks changes nothing."""

    totals: dict[str, float] = dataclasses.field(default_factory=dict)
    counts: dict[str, int] = dataclasses.field(default_factory=dict)

    def add(self, metrics: Mapping[str, np.ndarray]) -> None:
        """Adds some iterations. Each metric has one entry for each of them."""
        learning = metrics["train/updates"] > 0
        for name, values in metrics.items():
            if name.startswith("train/") and name not in (*_COUNTS, *_EPISODE_SUMS):
                values = values[learning]
            # Adding strictly in order gives the same bits however the iterations are split, which `sum` does not.
            self.totals[name] = functools.reduce(operator.add, values.tolist(), self.totals.get(name, 0.0))
            self.counts[name] = self.counts.get(name, 0) + len(values)

    def row(self, member: int, step: int, wall_seconds: float) -> Row:
        """Returns the row: counts as sums, figures of episodes as means over those, and the rest over iterations."""
        totals = dict(self.totals)
        row: Row = {"member": member, "step": step, "wall_seconds": round(wall_seconds, 3)}
        row |= {name: totals.pop(sums) / (totals["train/episodes"] or math.nan) for sums, name in _EPISODE_SUMS.items()}
        if totals.get("env/nonfinite"):
            row["train/return"] = _unraised(row["train/return"], *(totals[name] for name in _WHOLE))
        for name, total in totals.items():
            if not name.startswith((GIVEN, *_WHOLE)):
                logged = name.removesuffix("_sum") if name.startswith("episode/") else name
                row[logged] = int(total) if name in _COUNTS else total / (self._divisor(name) or math.nan)
        return {name: value if math.isfinite(value) else None for name, value in row.items()}

    def _divisor(self, name: str) -> float:
        """A flag in a Gymnasium env's info may first appear in the middle of a row, and was false until then."""
        if GIVEN + name in self.totals:
            return self.totals[GIVEN + name]
        if name.startswith("episode/"):
            return self.totals["whole/episodes"]
        return self.counts["env/nonfinite" if name.startswith("env/") else name]


def _unraised(mean: float, whole_episodes: float, whole_sum: float) -> float:
    """Holds the mean return to that of the whole episodes. With none, only a gain stands: a cost may be dodged."""
    if whole_episodes:
        return min(mean, whole_sum / whole_episodes)
    return mean if mean > 0 else math.nan
