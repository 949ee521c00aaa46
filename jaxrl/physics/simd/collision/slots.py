"""Where contacts are kept as they are found.

Each pair of links has a chain of slots for each condim, and each lane puts a contact into the first slot of the chain
that it has free. So a chain is as long as its busiest lane needs, and all lanes of a slot act on the same two links.
"""

from collections.abc import Iterator
from typing import Any

from jaxrl.compiler.control import count, leave_unless, repeat, when
from jaxrl.compiler.graph import BOOL, INDEX, INT
from jaxrl.compiler.lanes import Scalar, negate
from jaxrl.compiler.memory import Buffer, Field, Records, Variable

MOST_SLOTS = 2048
_NONE = -1


class Slots:
    def __init__(self, chains: int, most_contacts: int) -> None:
        self.capacity, self._chains = min(most_contacts + 1, MOST_SLOTS), chains
        scalars = ("dist", "sign", "invweight", "margin", "adhesion", "spring", "damper", "friction_damper")
        self.contacts = Records(
            self.capacity,
            present=Field(kind=BOOL, changing=True),
            **dict.fromkeys(scalars, Field()),
            **dict.fromkeys(("pos", "normal", "tangent"), Field((3,))),
            **dict.fromkeys(("friction", "solimp"), Field((5,))),
            geoms=Field((2,), INT),
            pair=Field(kind=INT),
        )
        """`sign` is 1 if the second geom is on the later of the two links, and otherwise −1."""
        self.overflowed = Variable(False)
        self._used = Variable(0)
        self._next = Buffer(chains + self.capacity, INDEX)
        """The first slot of each chain, and then the slot that follows each slot."""
        for chain in count(chains):
            self._next[chain] = _NONE

    def add(self, chain: Scalar, mask: Scalar, **fields: Any) -> None:
        has_room = self._used.value < self.capacity
        self.overflowed.value |= mask & negate(has_room)
        link, waiting = Variable(chain), Variable(mask)
        with when(has_room), repeat():
            with when(self._next[link.value] == _NONE):
                new = self._used.value
                self._next[link.value], self._next[self._chains + new], self._used.value = new, _NONE, new + 1
                self.contacts.clear(new)
            slot = self._next[link.value]
            lanes, taken = waiting.value, self.contacts[slot].present
            self.contacts.write(slot, lanes & negate(taken), **fields)
            self.contacts[slot].present, waiting.value, link.value = taken | lanes, lanes & taken, self._chains + slot
            leave_unless(lanes & taken)

    def is_used(self, chain: Scalar) -> Scalar:
        return self._next[chain] != _NONE

    def each(self, chain: Scalar) -> Iterator[Scalar]:
        """Loops over the slots of a chain."""
        following = Variable(self._next[chain])
        with repeat():
            slot = following.value
            leave_unless(slot != _NONE)
            yield slot
            following.value = self._next[self._chains + slot]
