"""Turns the metrics of single iterations into the rows of a run's log."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Row = dict[str, Any]

_COUNTS = ("train/episodes", "train/updates", "env/nonfinite")
_EPISODE_SUMS = {"train/return_sum": "train/return", "train/length_sum": "train/episode_length"}


class Window:
    """The iterations since the last row. How they were split into chunks has no effect on the row."""

    def __init__(self) -> None:
        self.iterations = 0
        self._totals: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def add(self, metrics: Mapping[str, np.ndarray]) -> None:
        """Takes one entry of each metric for each iteration."""
        learning = metrics["train/updates"] > 0
        self.iterations += len(learning)
        for name, values in metrics.items():
            if name.startswith("train/") and name not in (*_COUNTS, *_EPISODE_SUMS):
                values = values[learning]
            # Strictly in order, which `sum` is not.
            self._totals[name] = functools.reduce(operator.add, values.tolist(), self._totals[name])
            self._counts[name] += len(values)

    def row(self, step: int, wall_seconds: float) -> Row:
        """Counts are summed, episodes averaged, and all else averaged over iterations. What has no value is None."""
        totals = dict(self._totals)
        row: Row = {"member": 0, "step": step, "wall_seconds": round(wall_seconds, 3)}
        row |= {name: totals.pop(sums) / (totals["train/episodes"] or math.nan) for sums, name in _EPISODE_SUMS.items()}
        for name, total in totals.items():
            row[name] = int(total) if name in _COUNTS else total / (self._counts[name] or math.nan)
        return {name: value if math.isfinite(value) else None for name, value in row.items()}


def as_arrays(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """Each column as [members, rows], with NaN where a row has no value."""
    names = dict.fromkeys(name for row in rows for name in row if name != "member")
    return {name: np.array([[math.nan if row.get(name) is None else row[name] for row in rows]]) for name in names}
