"""Reads metrics.jsonl into arrays. It never mends or locks the file, because a run may be writing it."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxrl.storage import lines

Columns = dict[str, np.ndarray]
"""Maps a metric's name to its value in each row, which is NaN where the row has none."""


def read(file: Path, group_ends: Sequence[int]) -> dict[int, Columns]:
    """Returns each member's columns, in the order of steps. `group_ends` has the number after each group's last member.

    A sweep's groups take turns, so the added column `seconds` is the wall-clock time of the member's own group alone.
    """
    if not (table := _table(file)):
        return {}
    by_time = np.argsort(table["wall_seconds"], kind="stable")
    gaps, owners = np.empty(len(by_time)), np.searchsorted(group_ends, table["member"], side="right")
    gaps[by_time] = np.diff(table["wall_seconds"][by_time], prepend=0)
    table["seconds"] = np.empty(len(gaps))
    for own in _split(by_time, owners):
        table["seconds"][own] = gaps[own].cumsum()
    return {
        int(table["member"][own[0]]): {name: column[own] for name, column in table.items()}
        for own in _split(np.argsort(table["step"], kind="stable"), table["member"])
    }


def _table(file: Path) -> Columns:
    alike = collections.defaultdict(list)
    for row in filter(None, map(lines.row, lines.of(file))):
        alike[tuple(row)].append(tuple(row.values()))
    table: Columns = collections.defaultdict(lambda: np.full(sum(map(len, alike.values())), np.nan))
    start = 0
    for names, rows in alike.items():
        for name, column in zip(names, np.array(rows, np.float64).T, strict=True):
            table[name][start : start + len(rows)] = column
        start += len(rows)
    return dict(table)


def _split(indices: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """Splits the indices into one array for each value of `keys[indices]`, and keeps their order within it."""
    indices = indices[np.argsort(keys[indices], kind="stable")]
    return np.split(indices, np.flatnonzero(np.diff(keys[indices])) + 1)
