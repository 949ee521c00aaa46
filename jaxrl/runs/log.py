"""The rows of a run, in memory and in metrics.jsonl."""

import collections
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from jaxrl.runs.folder import replace
from jaxrl.runs.metrics import Row


class Log:
    def __init__(self, listener: Callable[[Row], None] = lambda _: None) -> None:
        """`listener` gets each new row."""
        self._listener = listener
        self.rows: dict[int, list[Row]] = collections.defaultdict(list)
        """By member."""
        self._file: Path | None = None
        self._torn = False

    def open(self, folder: Path) -> None:
        """Takes in the rows that the folder has, and writes the later ones there too."""
        self._file = folder / "metrics.jsonl"
        with self._file.open("a+b") as file:
            file.seek(0)
            for line in file:
                try:
                    row = json.loads(line)
                    self.rows[row["member"]].append(row)
                    self._torn |= not line.endswith(b"\n")
                except ValueError:  # A kill or a full disk can cut a line short.
                    self._torn = True

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            self.rows[row["member"]].append(row)
        if self._file and rows:
            with self._file.open("a", encoding="utf-8") as file:
                file.write(_lines(rows))
        for row in rows:
            self._listener(row)

    def rewind(self, steps: Mapping[int, int]) -> None:
        """Drops each of these members' rows after its step. A resumed run logs them again."""
        kept = {member: [row for row in self.rows[member] if row["step"] <= step] for member, step in steps.items()}
        changed = self._torn or any(len(rows) < len(self.rows[member]) for member, rows in kept.items())
        self.rows.update(kept)
        if self._file and changed:
            rows = (row for member in sorted(self.rows) for row in self.rows[member])
            replace(self._file, _lines(sorted(rows, key=lambda row: row["wall_seconds"])))
            self._torn = False

    def sync(self) -> None:
        """Puts the rows on the disk, so that even a power cut leaves no checkpoint that is ahead of them."""
        if self._file:
            with self._file.open("ab") as file:
                os.fsync(file.fileno())

    def as_arrays(self, members: int) -> dict[str, np.ndarray]:
        """Each column as [members, rows], with NaN where a row has no value and after a member's last."""
        length = max(map(len, self.rows.values()), default=0)
        table = [self.rows[member] + [{}] * (length - len(self.rows[member])) for member in range(members)]
        names = dict.fromkeys(name for rows in table for row in rows for name in row if name != "member")
        return {
            name: np.array([[math.nan if row.get(name) is None else row[name] for row in rows] for rows in table])
            for name in names
        }


def _lines(rows: Iterable[Row]) -> str:
    return "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows)
