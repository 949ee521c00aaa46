"""Writes and removes files without ever going through a link.

A run folder may come from someone else, and a link in it could point at any file of the user's.
"""

import os
import shutil
import stat
import uuid
from pathlib import Path
from typing import BinaryIO

from jaxrl.config.errors import ConfigError

_JUNCTION = 0xA0000003
"""The tag of Windows' other kind of link to a folder, which Python does not count as a symbolic link."""


def is_link(path: Path) -> bool:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION


def check_own(path: Path, folder: bool = False) -> None:
    """Refuses an entry that is to be written into, unless it is missing, or is an ordinary file or `folder`."""
    kind = "folder" if folder else "file"
    if is_link(path):
        raise ConfigError(
            f"{str(path)!r} is a link, and jaxrl never writes through one: remove it, or put the {kind} itself there"
        )
    if path.exists() and not (path.is_dir() if folder else path.is_file()):
        raise ConfigError(f"{str(path)!r} is in the way of the run's own {kind} of that name: move it")


def check_writable(path: Path) -> None:
    """Raises the OSError that making `path`, with its missing parents, would. It leaves nothing behind.

    The names are tried in a temporary folder on the same disk, because each file system has its own rules for them.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100  # Unlike Path's, it takes out each `..`.
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    trial = nearest / f".{uuid.uuid4().hex[:8]}"  # On Windows, `tempfile` keeps trying where it has no permission.
    trial.mkdir()
    try:
        (trial / path.relative_to(nearest)).mkdir(parents=True, exist_ok=True)
    finally:
        shutil.rmtree(trial)


def replace(path: Path, contents: str | bytes) -> None:
    """Writes a file whole or not at all. A link in its place is replaced, and its target is left alone."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(partial)
    try:
        with partial.open("xb") as file:
            file.write(contents.encode() if isinstance(contents, str) else contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def appending(path: Path) -> BinaryIO:
    """Opens a file to add to it. One that has a second name, as in a copy by `cp -al`, is first made a copy."""
    check_own(path)
    if path.exists() and path.stat().st_nlink > 1:
        replace(path, path.read_bytes())
    no_follow = getattr(os, "O_NOFOLLOW", 0)  # Windows lacks it.
    return open(path, "a+b", opener=lambda name, flags: os.open(name, flags | no_follow, 0o666))


def remove(path: Path) -> None:
    """Removes a file, a folder with its contents, or a link without its target, if there is one."""
    if path.is_dir() and not is_link(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
