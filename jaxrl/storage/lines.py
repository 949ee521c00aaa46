"""Reads and writes the lines of metrics.jsonl. Users add their own, and a kill or a full disk can cut one short."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxrl.config.errors import ConfigError
from jaxrl.storage.metrics import Row

FILE = "metrics.jsonl"
MAX_LINE_BYTES = 2**24
_KEYS = ("member", "step", "wall_seconds")
_START = b'{"member": '


def of(file: Path) -> Iterator[bytes]:
    """Yields the lines of a file, each with its line end. A file that is missing has none."""
    if not file.is_file():
        return
    with file.open("rb") as source:
        while line := source.readline(MAX_LINE_BYTES + 1):
            if len(line) > MAX_LINE_BYTES:
                raise ConfigError(f"{str(file)!r} has a line of more than {MAX_LINE_BYTES:,} bytes: remove that line")
            yield line if line.endswith(b"\n") else line + b"\n"


def row(line: bytes) -> Row | None:
    """Returns the numbers and nulls in a line that has a member, a step and a time, and None for any other line."""
    parsed = _parsed(line)
    if not (isinstance(parsed, dict) and all(_is_finite(parsed.get(key)) for key in _KEYS)):
        return None
    found: Row = {
        name: value if _is_finite(value) else None
        for name, value in parsed.items()
        if value is None or type(value) in (int, float)
    }
    return found | {"member": int(found["member"]), "step": int(found["step"])}


def own_row(line: bytes) -> Row | None:
    """Returns the row in a line that a run wrote, and None for a user's. Each of a run's rows counts episodes."""
    found = row(line)
    return found if found and found.get("train/episodes") is not None else None


def is_torn(line: bytes) -> bool:
    """Returns whether the line is the start of a run's row, whose rest was never written."""
    start = line.rstrip(b"\r\n")[: len(_START)]
    return bool(start) and _START.startswith(start) and _parsed(line) is None


def text(rows: Iterable[Row]) -> bytes:
    return "".join(json.dumps(one, allow_nan=False) + "\n" for one in rows).encode()


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max
