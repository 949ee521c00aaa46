"""Turns the metrics of single iterations into the rows of a run's log."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

Row = dict[str, Any]

_COUNTS = ("train/episodes", "train/updates", "env/nonfinite")
_EPISODE_SUMS = {"train/return_sum": "train/return", "train/length_sum": "train/episode_length"}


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
        """Returns the row: counts as sums, returns and lengths as means over episodes, and the rest over iterations."""
        totals = dict(self.totals)
        row: Row = {"member": member, "step": step, "wall_seconds": round(wall_seconds, 3)}
        row |= {name: totals.pop(sums) / (totals["train/episodes"] or math.nan) for sums, name in _EPISODE_SUMS.items()}
        for name, total in totals.items():
            row[name] = int(total) if name in _COUNTS else total / (self.counts[name] or math.nan)
        return {name: value if math.isfinite(value) else None for name, value in row.items()}
