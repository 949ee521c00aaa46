"""Keeps a run's rows in memory and in metrics.jsonl. Lines that users add to the file stay as and where they are."""

import collections
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from jaxrl.storage import files, lines
from jaxrl.storage.metrics import Row
from jaxrl.storage.records import MemberRecord

SUPERSEDED = "metrics.superseded.jsonl"
"""The file for the rows that a resume takes back."""


class Log:
    def __init__(self, listener: Callable[[Row], None] = lambda _: None) -> None:
        """`listener` gets each new row."""
        self._listener = listener
        self.rows: dict[int, list[Row]] = collections.defaultdict(list)
        """Each member's rows, by its number."""
        self._file: Path | None = None
        self._torn = False

    def open(self, folder: Path) -> None:
        """Takes in the rows that the folder has, and writes the later ones there too."""
        self._file = folder / lines.FILE
        files.appending(self._file).close()
        for line in lines.of(self._file):
            if row := lines.own_row(line):
                self.rows[row["member"]].append(row)
            else:
                self._torn |= lines.is_torn(line)

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            self.rows[row["member"]].append(row)
        if self._file and rows:
            _append(self._file, lines.text(rows))
        for row in rows:
            self._listener(row)

    def rewind(self, records: Mapping[int, MemberRecord]) -> None:
        """Takes back the rows that these members logged after their checkpoint. A resumed run logs them again."""
        changed = self._torn
        for member, record in records.items():
            kept = [row for row in self.rows[member] if row["step"] <= record.logged_steps]
            changed |= len(kept) < len(self.rows[member])
            self.rows[member] = kept
        if self._file and changed:
            _rewind_file(self._file, records)
            self._torn = False

    def sync(self) -> None:
        """Puts the rows on the disk, so that even a power cut leaves no checkpoint that is ahead of them."""
        if self._file:
            _sync(self._file)

    def as_arrays(self, members: int) -> dict[str, np.ndarray]:
        """Returns each column as [members, rows], with NaN where a row has no value and after a member's last row."""
        length = max(len(self.rows[member]) for member in range(members))
        table = [self.rows[member] + [{}] * (length - len(self.rows[member])) for member in range(members)]
        names = dict.fromkeys(name for rows in table for row in rows for name in row if name != "member")
        return {
            name: np.array([[math.nan if row.get(name) is None else row[name] for row in rows] for rows in table])
            for name in names
        }


def _rewind_file(file: Path, records: Mapping[int, MemberRecord]) -> None:
    """Moves the rows that came after the members' checkpoint, and any torn line, to the file of superseded rows."""
    kept, superseded = [], []
    for line in lines.of(file):
        row = lines.own_row(line)
        record = records.get(row["member"]) if row else None
        if row and record and row["step"] > record.logged_steps:
            if not _repeats_checkpoint(line, row, record):
                superseded.append(line)
        elif not row and lines.is_torn(line):
            superseded.append(line)
        else:
            kept.append(line)
    if superseded:
        _append(file.with_name(SUPERSEDED), b"".join(superseded))
        _sync(file.with_name(SUPERSEDED))
    files.replace(file, b"".join(kept))


def _repeats_checkpoint(line: bytes, row: Row, record: MemberRecord) -> bool:
    """Returns whether this is the row that a stopping run logs, which its checkpoint holds in full too."""
    if row["step"] != record.steps:
        return False
    return line == lines.text([record.open_row(row["wall_seconds"])])


def _append(path: Path, text: bytes) -> None:
    """Adds text to a file, and starts a new line first if the file's last one was left open."""
    with files.appending(path) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        file.write(text if file.read(1) in (b"", b"\n") else b"\n" + text)


def _sync(path: Path) -> None:
    with files.appending(path) as file:
        os.fsync(file.fileno())
