"""Finds the copies of an env's files that a run folder keeps, so that the run opens on another machine."""

import contextlib
import contextvars
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

KEY, SETTINGS = "kept_in", ("robot", "motion")
"""If a request has one of these settings of an env, it hands the env its `Runs` under this key."""


class Runs(NamedTuple):
    """The runs that a request comes from, and the settings that the user has given anew, whose files are read anew."""

    folders: tuple[Path, ...] = ()
    given: tuple[str, ...] = ()


_RUNS = contextvars.ContextVar("runs", default=Runs())  # noqa: B039


def place_of(file: str, setting: str) -> str:
    """Returns where in a run folder a file's copy is. That depends only on the path that config.yaml has for it."""
    stem = re.sub(r"\W", "_", re.split(r"[/\\]", file)[-1].partition(".")[0], flags=re.ASCII)[:40]
    return f"{setting}s/{stem}-{hashlib.sha256(os.fsencode(file)).hexdigest()[:8]}.zip"


def located(file: str, setting: str, earlier: str) -> tuple[str, str]:
    """Returns the path to read a file from, and the one for config.yaml.

    A run's copy comes first: the one that the env has read `earlier`, or else one of the runs of `in_runs`.
    """
    place, runs = place_of(file, setting), _RUNS.get()
    if Path(earlier).as_posix().endswith(f"/{place}"):
        return earlier, file
    for run in () if setting in runs.given else runs.folders:
        if os.path.isfile(run / place):  # noqa: PTH113  # Unlike Path's, it never raises.
            return str((run / place).resolve()), file
    whole = os.path.abspath(os.path.expanduser(file))  # noqa: PTH100, PTH111
    return whole, whole


@contextlib.contextmanager
def in_runs(runs: Runs) -> Iterator[None]:
    token = _RUNS.set(runs)
    try:
        yield
    finally:
        _RUNS.reset(token)
