"""Turns the metrics of single iterations into the rows of a run's log."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Row = dict[str, Any]

_COUNTS = ("train/episodes", "env/nonfinite")
_EPISODE_SUMS = {"train/return_sum": "train/return", "train/length_sum": "train/episode_length"}


class Window:
    """The iterations since the last row. How they were split into chunks has no effect on the row."""

    def __init__(self) -> None:
        self.iterations = 0
        self._values: dict[str, list[float]] = defaultdict(list)

    def add(self, metrics: Mapping[str, np.ndarray], count: int) -> None:
        """Takes the first `count` entries of each metric."""
        self.iterations += count
        for name, values in metrics.items():
            self._values[name] += values[:count].tolist()

    def row(self, step: int, wall_seconds: float) -> Row:
        """Counts are summed, episodes averaged, and all else averaged over iterations. What has no value is None."""
        totals = {name: sum(values) for name, values in self._values.items()}
        episodes = totals["train/episodes"]
        row: Row = {"member": 0, "step": step, "wall_seconds": round(wall_seconds, 3)}
        row |= {name: totals.pop(total) / (episodes or math.nan) for total, name in _EPISODE_SUMS.items()}
        row |= {name: total if name in _COUNTS else total / self.iterations for name, total in totals.items()}
        return {name: value if math.isfinite(value) else None for name, value in row.items()}


def as_arrays(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """Each column as [members, rows], with NaN where a row has no value."""
    names = dict.fromkeys(name for row in rows for name in row if name != "member")
    return {name: np.array([[math.nan if row.get(name) is None else row[name] for row in rows]]) for name in names}
