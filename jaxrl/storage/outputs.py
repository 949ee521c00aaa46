"""Checks the path of the file that a command such as `jaxrl play` is to write."""

import os
from collections.abc import Sequence
from pathlib import Path

from jaxrl.config import paths
from jaxrl.config.errors import ConfigError
from jaxrl.storage import files


def checked(out: str | os.PathLike[str], suffixes: Sequence[str] = ()) -> Path:
    """Refuses a file that cannot be written, before any work is done. The suffix keeps it off a run's own files."""
    path, shown = paths.local(out), repr(os.fspath(out))
    if suffixes and path.suffix.lower() not in suffixes:
        raise ConfigError(f"out={shown} must be a file that ends in {' or '.join(suffixes)}")
    try:
        if path.is_dir():
            raise ConfigError(f"out={shown} is a folder: give the name of a file")
        files.check_writable(path.with_name(f".{path.name}.trial"))
    except OSError as error:
        raise ConfigError(f"cannot write to out={shown} ({error.strerror}): choose another") from None
    return path
