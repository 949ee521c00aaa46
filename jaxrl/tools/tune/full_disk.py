"""Turns a failure to write a search's folder, as on a full disk, into one OSError that says how to go on."""

import contextlib
import errno
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl.config import paths
from jaxrl.storage.folder import SEARCH

_CAUSES = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_CANTOPEN: errno.EIO,
    sqlite3.SQLITE_READONLY: errno.EROFS,
}


@contextlib.contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Spans writes to the folder."""
    try:
        yield
    except OSError as error:
        fix = "start the search again"
        if os.path.isfile(folder / SEARCH):  # noqa: PTH113  # Unlike Path's, it never raises.
            fix = f"go on from the trials that it holds with jaxrl tune {paths.word('resume', folder)}"
        problem = f"cannot write to {str(folder)!r} ({error.strerror or error}): make room on its disk, and {fix}"
        raise OSError(error.errno, problem) from None


class Connection(sqlite3.Connection):
    """Raises OSError where the disk fails. Optuna would take SQLite's own error for a busy file, and try again."""

    def cursor(self, *_: Any) -> Any:
        return super().cursor(_Cursor)

    def commit(self) -> None:
        with _as_os_error():
            super().commit()


class _Cursor(sqlite3.Cursor):
    def execute(self, *arguments: Any) -> Any:
        with _as_os_error():
            return super().execute(*arguments)

    def executemany(self, *arguments: Any) -> Any:
        with _as_os_error():
            return super().executemany(*arguments)


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if cause := _CAUSES.get(error.sqlite_errorcode & 0xFF):
            raise OSError(cause, os.strerror(cause)) from None
        raise
