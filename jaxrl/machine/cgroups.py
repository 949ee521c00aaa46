"""Reads Linux's limits on this process's control group and on those above it, from cgroups version 1 or 2."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

_OWN, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limits(own: Path = _OWN, root: Path = _ROOT) -> Iterator[int]:
    """Yields each limit on memory, in bytes."""
    for numbers in _read(own, root, "memory", ["memory.limit_in_bytes"], ["memory.max"]):
        yield numbers[0]


def cpu_quotas(own: Path = _OWN, root: Path = _ROOT) -> Iterator[float]:
    """Yields each limit on CPU time, in cores."""
    for quota, period in _read(own, root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]):
        if quota > 0:
            yield quota / period


def _read(own: Path, root: Path, controller: str, old_files: list[str], new_files: list[str]) -> Iterator[list[int]]:
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                files = [root / controllers / folder / name for name in (old_files if controllers else new_files)]
                with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
                    yield [int(word) for file in files for word in file.read_text().split()]
