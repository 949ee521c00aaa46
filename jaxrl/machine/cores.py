"""Gives the kernels as many threads as there are cores to spare, so that a run is a good neighbour.

A thread that shares its core makes all the others wait for its block. No result depends on the number of threads, so
it can follow the machine's load from moment to moment.
"""

import contextlib
import functools
import math
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import psutil

from jaxrl.compiler import crew
from jaxrl.machine import cgroups

CAN_CONFINE = hasattr(os, "sched_setaffinity")
"""Whether the system lets a process choose its cores, as Linux does."""

_SECONDS_BETWEEN_LOOKS = 0.2
_TOLERATED_LOAD = 0.4
"""A core still counts as free while other programs take this share of it."""


class _Look(NamedTuple):
    time: float
    others_seconds: float
    """The CPU time that other processes have spent on our cores, from any fixed start."""
    others_cores: float
    """How many cores they kept busy since the look before."""


_latest: _Look | None = None


def allowed() -> list[int]:
    """Returns the numbers of the cores that this process may run on."""
    return sorted(os.sched_getaffinity(0) if CAN_CONFINE else range(os.cpu_count() or 1))


def usable() -> int:
    """Returns how many cores this process can keep busy, within a container's quota."""
    return _whole(min(len(allowed()), _quota()))


def share_out(devices: int = 1) -> None:
    """Sets the threads of each of the `devices` that are about to run at once. Call it before each piece of work."""
    global _latest
    now, last = time.monotonic(), _latest
    if last is None or now - last.time >= _SECONDS_BETWEEN_LOOKS:
        seconds = _others_seconds()
        _latest = last = _Look(now, seconds, max(seconds - last.others_seconds, 0) / (now - last.time) if last else 0)
    crew.limit(min(_whole(len(allowed()) - last.others_cores), usable()) // devices, devices)


@contextlib.contextmanager
def confined(count: int) -> Iterator[None]:
    """Keeps all of this process's threads on the first `count` of its cores meanwhile. It needs `CAN_CONFINE`."""
    before = allowed()

    def move(to: list[int]) -> None:
        global _latest
        for thread in psutil.Process().threads():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, to)
        _latest = None  # Other programs' time was counted on other cores.

    move(before[:count])
    try:
        with taking_turns():
            yield
    finally:
        move(before)


@contextlib.contextmanager
def taking_turns() -> Iterator[None]:
    """On Linux, lets a thread of XLA's that wakes meanwhile wait for its turn, and not push another off its core.

    XLA wakes one whenever several small operations are ready. With no core free, that costs up to a third of the rate.
    """

    def switch(threads: Iterable[int], old: int, new: int) -> list[int]:
        switched = []
        for thread in threads:
            with contextlib.suppress(OSError):  # It may have ended, or a sandbox may refuse.
                if os.sched_getscheduler(thread) == old:
                    os.sched_setscheduler(thread, new, os.sched_param(0))
                    switched.append(thread)
        return switched

    with contextlib.ExitStack() as undo:
        if sys.platform == "linux":
            native = {one.id for one in psutil.Process().threads()} - {one.native_id for one in threading.enumerate()}
            undo.callback(switch, switch(native, os.SCHED_OTHER, os.SCHED_BATCH), os.SCHED_BATCH, os.SCHED_OTHER)
        yield


def _whole(cores: float) -> int:
    return max(int(cores + _TOLERATED_LOAD), 1)


@functools.cache
def _quota() -> float:
    return min(cgroups.cpu_quotas(), default=math.inf)


def _others_seconds() -> float:
    ours = set(allowed())
    times = [one for core, one in enumerate(psutil.cpu_times(percpu=True)) if core in ours]
    return sum(one.user + one.system + getattr(one, "nice", 0) for one in times) - time.process_time()
