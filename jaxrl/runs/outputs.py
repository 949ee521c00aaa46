"""The one file that a command makes from a run."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jaxrl.config.errors import ConfigError
from jaxrl.runs.folder import RunFolder


def checked(out: str | os.PathLike[str], suffixes: Sequence[str]) -> Path:
    """Refuses a file that cannot be written, before any work is done. The suffix keeps it off a run's own files."""
    path, shown = RunFolder(out).path, repr(os.fspath(out))
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"out={shown} must be a file that ends in {' or '.join(suffixes)}")
    try:
        if path.is_dir():
            raise ConfigError(f"out={shown} is a folder: give the name of a file")
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise ConfigError(f"cannot write to out={shown} ({error.strerror}): choose another") from None
    return path
