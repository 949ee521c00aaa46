"""Keeps a folder to one writer, with the system's lock or, on a file system that has none, with a marker file."""

import contextlib
import errno
import hashlib
import os
import random
import re
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock
import psutil

from jaxrl.config.errors import ConfigError
from jaxrl.storage import files

LOCK = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)
"""The errors of NFS without its lock service, of Lustre without `flock`, and of some FUSE and SMB mounts."""
_MARKER = re.compile(r"\.writer-(?P<host>[\w.-]*)-(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}")
"""All that a marker says is in its name, so no process sees half of one."""
_ATTEMPTS = 4


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Keeps other writers out of the folder, and raises ConfigError if one is in it."""
    files.check_own(folder / LOCK)
    # The system's lock ends with its process, however that ends and wherever the next one runs.
    lock = filelock.FileLock(folder / LOCK, fallback_to_soft=False)
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(lock.acquire(blocking=False))
        except filelock.Timeout:
            raise _taken(folder) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            held.callback(_mark(folder).unlink, missing_ok=True)
        else:
            if refusal := _other_writer(folder):  # Another machine may have mounted the folder without locks.
                raise refusal
        yield


def _mark(folder: Path) -> Path:
    """Makes this process's marker, and only then looks for others. So of two that start together, one sees the other.

    Both may, and then each steps back and tries again after a pause of its own length.
    """
    for attempts_left in reversed(range(_ATTEMPTS)):
        own = folder / f".writer-{_host()}-{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        own.touch(exist_ok=False)
        if not (refusal := _other_writer(folder, own)):
            break
        own.unlink()
        if not attempts_left:
            raise refusal
        time.sleep(random.SystemRandom().uniform(0, 0.2))
    return own


def _other_writer(folder: Path, own: Path | None = None) -> ConfigError | None:
    """Returns the error for another process's marker. It removes those whose process is known to have ended."""
    for path in sorted(folder.glob(".writer-*")):
        if path == own or not (marker := _MARKER.fullmatch(path.name)):
            continue
        is_here = marker["machine"] == _machine()
        if is_here and not _is_running(int(marker["pid"])):
            files.remove(path)
            continue
        who = f"process {marker['pid']}" + ("" if is_here else f" on {marker['host']}")
        return _taken(folder, f". Its file system has no locks, so if {who} is not that writer any more, remove {path}")
    return None


def _taken(folder: Path, more: str = "") -> ConfigError:
    return ConfigError(f"another process is writing {str(folder)!r}: wait for it, stop it, or choose another{more}")


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def _host() -> str:
    return re.sub(r"[^\w.-]", "_", socket.gethostname(), flags=re.ASCII)[:40]


def _machine() -> str:
    """Returns a digest that processes share if they see each other's numbers. Containers of one host name may not."""
    namespace = Path("/proc/self/ns/pid")
    where = socket.gethostname(), str(namespace.readlink()) if namespace.is_symlink() else ""
    return hashlib.sha256(repr(where).encode()).hexdigest()[:8]
