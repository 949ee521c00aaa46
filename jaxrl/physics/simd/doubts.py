"""How a step notices that a lane is past what the vector code can do. `physics/redoing.py` then takes that lane."""

import enum

from jaxrl.compiler.lanes import Scalar, negate, where
from jaxrl.compiler.memory import Variable


class Cause(enum.IntEnum):
    ROOM = 1
    """Its contacts found no slots, or filled the room that C's collider has for one pair."""
    CONVERGENCE = 2
    CONDITIONING = 3
    """Rounding would show in its accelerations: see `solver/conditioning.py`."""
    SPIN = 4
    """A body rotates too far in one step of Runge-Kutta for the series that follows its rotation."""
    BLOW_UP = 5
    """Its result is not finite, or so violent that any rounding would decide what follows."""


class Doubts:
    """The first cause for doubt in each lane, over one call of the kernel."""

    def __init__(self) -> None:
        self._first = Variable(0.0)

    def note(self, cause: Cause, lanes: Scalar) -> None:
        self._first.value = where(lanes & self.is_sound, float(cause), self._first.value)

    @property
    def cause(self) -> Scalar:
        """A `Cause` as a float, or zero."""
        return self._first.value

    @property
    def is_sound(self) -> Scalar:
        return negate(self._first.value > 0)
