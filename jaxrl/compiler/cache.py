"""Machine code on disk. The cache only ever saves time: whatever goes wrong with it, the code is built again."""

import contextlib
import hashlib
import os
import shutil
import stat
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import platformdirs

from jaxrl.compiler.target import Target
from jaxrl.config import paths
from jaxrl.config.errors import ConfigError

MOST_BYTES = 10**9
"""The most that our kernels, Warp's and XLA's programs may take together."""

_SECONDS_BETWEEN_TRIMS = 3600
_OURS = ("kernels/*.kernel", "kernels/*." + 32 * "[0-9a-f]", "xla/*/*-cache", "warp/*/lto/*")
"""The files that may be deleted: kernels, drafts that a killed writer left, XLA's programs and Warp's libraries."""
_OUR_FOLDERS = "warp/*/wp_*"
"""Each of Warp's modules is a folder, which is of use only as a whole."""
_BLOCK_SIZE = 4096
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class Entry(NamedTuple):
    last_used: float
    size: int
    """The bytes that it takes on the disk, where even the smallest file takes a block."""
    path: Path


def root() -> Path:
    """Returns the folder of all jaxrl's caches. For a user who has no home folder, it is one that cannot exist."""
    chosen = os.environ.get("JAXRL_CACHE_DIR", "")
    if paths.is_url(chosen):
        raise ConfigError(f"JAXRL_CACHE_DIR={chosen} is a URL: set it to a folder on a disk, or unset it")
    folder = Path(chosen or platformdirs.user_cache_dir("jaxrl"))
    try:
        return folder.expanduser()
    except RuntimeError:
        return Path(os.devnull, folder)


def machine_code(module: str, target: Target) -> bytes:
    """Compiles a module through the cache. Its text is the key, so use this for one that is quick to write."""
    key = hashlib.sha256(repr((module, target)).encode()).hexdigest()
    if (code := read(key)) is None:
        write(key, code := target.machine_code(module))
    return code


def read(key: str) -> bytes | None:
    """Returns the entry, or None if it is missing or damaged."""
    path = _path(key)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Many disks do not record a read.
    checksum, code = entry[:_CHECKSUM_SIZE], entry[_CHECKSUM_SIZE:]
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Stores an entry if the folder allows. It appears whole or not at all, so processes need no lock."""
    path = _path(key)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(key, code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    trim()


def entries() -> list[Entry]:
    """Lists the cache's entries, beginning with those that have gone unused for longest."""
    found = []
    for pattern in (*_OURS, _OUR_FOLDERS):
        with contextlib.suppress(OSError):
            for path in root().glob(pattern):
                with contextlib.suppress(FileNotFoundError):  # Another process may be trimming too.
                    status = path.lstat()
                    if pattern == _OUR_FOLDERS and stat.S_ISDIR(status.st_mode):
                        found.append(_entry(path, [file.lstat() for file in path.iterdir()] or [status]))
                    elif pattern in _OURS and stat.S_ISREG(status.st_mode):
                        found.append(_entry(path, [status]))
    return sorted(found)


def trim() -> None:
    """Deletes the entries that have gone unused for longest, until the rest fit `MOST_BYTES`.

    Listing a full cache on a network's disk takes seconds, so this does nothing if any process did it in the last hour.
    JAX's own limit on XLA's programs is no use here: it takes a file lock for each read, which NFS may refuse.
    """
    stamp = root() / "last-trimmed"
    with contextlib.suppress(OSError):
        if stamp.exists() and abs(time.time() - stamp.stat().st_mtime) < _SECONDS_BETWEEN_TRIMS:
            return
        stamp.touch()
        found = entries()
        excess = sum(entry.size for entry in found) - MOST_BYTES
        for entry in found:
            if excess <= 0:
                break
            with contextlib.suppress(OSError):  # It may be gone, another user's, or on Windows still open.
                _delete(entry.path)
                excess -= entry.size


def is_writable() -> bool:
    """Tries to write a file. `tempfile` cannot tell: on Windows it takes a refusal for a clash of names."""
    probe = root() / uuid.uuid4().hex
    try:
        probe.parent.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except OSError:
        return False
    return True


def _entry(path: Path, files: list[os.stat_result]) -> Entry:
    last_used = max(max(status.st_atime, status.st_mtime) for status in files)
    return Entry(last_used, sum(max(status.st_size, _BLOCK_SIZE) for status in files), path)


def _delete(path: Path) -> None:
    if path.is_dir():  # It first gets another name, so that Warp never finds half of a module.
        shutil.rmtree(path.rename(path.with_name(f"wp_{uuid.uuid4().hex}")))
    else:
        path.unlink(missing_ok=True)


def _path(key: str) -> Path:
    return root() / "kernels" / f"{key}.kernel"


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
