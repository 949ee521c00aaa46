"""Redoes in C MuJoCo the steps that `simd` has doubts about, and tells when they cost much time.

It also keeps the process's count of such steps, to which `warp` adds its own.
"""

import collections
import contextlib
import copy
import functools
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import mujoco
import numpy as np

from jaxrl.physics.check import reference
from jaxrl.physics.mujoco.backend import Arrays, MujocoPhysics
from jaxrl.physics.simd.doubts import Cause

_SECONDS_TO_JUDGE, _SLOWING = 1.0, 0.2
"""After each second of redoing, it counts as slow if that was a fifth of the time."""
_ADVICE = {
    Cause.ROOM: "they have more contacts than it has room for. Fewer geoms or a coarser height field would help",
    Cause.CONVERGENCE: "its solver does not converge on them. Softer contacts or a shorter timestep would help",
    Cause.CONDITIONING: (
        "their contacts are too stiff for their masses in its precision. More friction (or condim=1 for none), larger"
        " masses or some armature would help"
    ),
    Cause.SPIN: "a body rotates by over a radian in one step. A shorter timestep would help",
    Cause.BLOW_UP: "they blow up. A shorter timestep, or more damping or armature, would help",
}

_LOCK = threading.RLock()
_COUNTS: collections.Counter[Cause] = collections.Counter()
_TRIALS: list[collections.Counter[Cause]] = []


def redone_steps() -> int:
    """Returns how many steps of single envs `simd` and `warp` have left to C MuJoCo in this process."""
    return _COUNTS.total()


def count(causes: Mapping[Cause, Any]) -> bool:
    """Counts env steps that were left to C. Returns whether they are the user's, and not those of a trial."""
    with _LOCK:
        (_TRIALS[-1] if _TRIALS else _COUNTS).update({cause: int(steps) for cause, steps in causes.items()})
    return not _TRIALS


@contextlib.contextmanager
def on_trial() -> Iterator[collections.Counter[Cause]]:
    """Counts apart, and does not warn of, the steps that are redone while the block runs, as in a model's check."""
    _TRIALS.append(counts := collections.Counter[Cause]())
    try:
        yield counts
    finally:
        _TRIALS.pop()


class InC:
    """Takes the arguments of one kernel, for some of its envs, and returns what C gives when run to convergence."""

    def __init__(self, model: mujoco.MjModel, given: tuple[str, ...], reads: tuple[str, ...], substeps: int) -> None:
        self._model, self._given, self._reads, self._substeps = copy.copy(model), given, reads, substeps
        self._causes: collections.Counter[Cause] = collections.Counter()
        self._seconds, self._since, self._has_warned = 0.0, 0.0, False

    @functools.cached_property
    def _physics(self) -> MujocoPhysics:
        return MujocoPhysics(reference.converged(self._model), self._substeps, self._reads, self._given)

    def __call__(self, marks: np.ndarray, inputs: Arrays) -> Arrays:
        with _LOCK:
            started = time.perf_counter()
            results = self._physics.advance(self._substeps, self._reads, inputs, count_varies=True)
            causes = collections.Counter(map(Cause, marks.astype(int).tolist()))
            if count(causes) and not self._has_warned:
                self._watch(causes, started)
        return results

    def _watch(self, causes: collections.Counter[Cause], started: float) -> None:
        now = time.perf_counter()
        self._since = self._since if self._causes else started
        self._causes += causes
        self._seconds += now - started
        if self._seconds < _SECONDS_TO_JUDGE:
            return
        if (share := self._seconds / (now - self._since)) >= _SLOWING:
            self._has_warned = True
            warnings.warn(
                f"{share:.0%} of the time goes on env steps that `simd` leaves to the slower C MuJoCo"
                f" ({self._causes.total():,} in {now - self._since:.1f} s). The results are right. It leaves them"
                f" because {_ADVICE[self._causes.most_common(1)[0][0]]}",
                stacklevel=1,
            )
        self._causes, self._seconds = collections.Counter(), 0.0
