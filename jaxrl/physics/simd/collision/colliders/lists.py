"""A list in memory of which each lane has its own, so that a loop over it is only as long as the longest."""

from collections.abc import Iterator
from typing import Any

from jaxrl.compiler.control import count, when
from jaxrl.compiler.lanes import Scalar, where
from jaxrl.compiler.memory import Field, Records, Variable


class Lists:
    """Holds records of floats with the given shapes. A lane's `length` also counts those that found no room."""

    def __init__(self, room: int, **shapes: tuple[int, ...]) -> None:
        self._records = Records(room, **{name: Field(shape, changing=True) for name, shape in shapes.items()})
        self._room, self._length, self._longest = room, Variable(0.0), Variable(0)

    @property
    def length(self) -> Scalar:
        return self._length.value

    @property
    def overflowed(self) -> Scalar:
        return self.length > self._room

    def append(self, mask: Scalar, **fields: Any) -> None:
        self.put(mask, self.length, **fields)

    def put(self, mask: Scalar, place: Scalar, **fields: Any) -> None:
        """Replaces each lane's record at its own `place`, or adds one if that is the lane's length."""
        longest = self._longest.value
        with when(mask):
            for index in count(longest):
                self._records.write(index, mask & (place == index), **fields)
            with when(mask & (place == longest) & (longest < self._room)):
                self._records.write(longest, **fields)
                self._longest.value = longest + 1
            self._length.value += where(mask & (place == self.length), 1.0, 0.0)

    def __iter__(self) -> Iterator[tuple[Scalar, Scalar, Any]]:
        """Loops in the kernel over each index, with the mask of the lanes that have a record there, and the record."""
        length = self.length
        for index in count(self._longest.value):
            yield index, length > index, self._records[index]
