"""Reads a path that a user gave, and writes one back as a word of a command."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from jaxrl.config.errors import ConfigError

_URL = re.compile(r"\s*([A-Za-z][\w+.:-]+:)[/\\]([/\\]?)")
"""Matches the start of a URL. Its scheme has two letters or more, which tells it from a Windows drive."""


def local(given: str | os.PathLike[str]) -> Path:
    """Returns the path with `~` expanded. Raises ConfigError for a URL, which would become a folder such as `gs:`."""
    text = os.fspath(given)
    if is_url(text):
        raise ConfigError(
            f"{text!r} is a URL, and jaxrl reads and writes only local files: give a path on a disk or on a mounted"
            " bucket, and copy the files yourself"
        )
    if "\0" in text:
        raise ConfigError(f"{text!r} cannot be a path: remove its NUL character")
    return Path(os.path.expanduser(text))  # noqa: PTH111  # Unlike Path's, it leaves an unknown ~name alone.


def is_url(text: str) -> bool:
    """Recognises a URL, also with one slash as `Path` leaves it (`gs:/bucket`), unless there is such a folder."""
    found = _URL.match(text)
    return bool(found and (found[2] or not os.path.isdir(found[1])))  # noqa: PTH112  # Unlike Path's, it never raises.


def word(key: str, path: str | os.PathLike[str]) -> str:
    """Returns `key=path`, quoted where a shell would need it."""
    return f"{key}={quoted(path)}"


def quoted(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    return subprocess.list2cmdline([text]) if sys.platform == "win32" else shlex.quote(text)
