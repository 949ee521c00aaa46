"""Machine code on disk. The cache only ever saves time: whatever goes wrong with it, the code is built again."""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import platformdirs

from jaxrl.simd.target import Target

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def root() -> Path:
    """The folder of all jaxrl's caches."""
    return Path(os.environ.get("JAXRL_CACHE_DIR") or platformdirs.user_cache_dir("jaxrl")).expanduser()


def machine_code(module: str, target: Target) -> bytes:
    """For a module that takes no time to write, so that its text can be the key."""
    key = hashlib.sha256(repr((module, target)).encode()).hexdigest()
    if (code := read(key)) is None:
        write(key, code := target.machine_code(module))
    return code


def read(key: str) -> bytes | None:
    """The entry, or None if it is missing or damaged."""
    try:
        entry = _path(key).read_bytes()
    except OSError:
        return None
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


def _path(key: str) -> Path:
    return root() / "kernels" / f"{key}.kernel"


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
