"""What each contact did in the last evaluation of the dynamics, which is the solver's best guess for the next."""

from jaxrl.compiler.control import count, when
from jaxrl.compiler.graph import BOOL, INDEX
from jaxrl.compiler.lanes import Array, Scalar, where
from jaxrl.compiler.memory import Field, Records, Variable

_PER_PAIR = 8


class History:
    """The residuals of the first few contacts of each pair of links. It lasts for one call of the kernel."""

    def __init__(self, link_pairs: int, condim: int) -> None:
        self._clock = Variable(0)
        self._pairs = Records(link_pairs, **dict.fromkeys(("time", "length"), Field(kind=INDEX, changing=True)))
        self._contacts = Records(
            link_pairs * _PER_PAIR, active=Field(kind=BOOL, changing=True), residual=Field((condim,), changing=True)
        )
        for pair in count(link_pairs):
            self._pairs.write(pair, time=0, length=0)

    def tick(self) -> None:
        self._clock.value += 1

    def remember(self, pair: Scalar, number: Scalar, active: Scalar, residual: Array) -> None:
        """Keeps a contact. Those of a pair must come in the order of their numbers."""
        with when(number < _PER_PAIR):
            self._pairs.write(pair, time=self._clock.value, length=number + 1)
            self._contacts.write(pair * _PER_PAIR + number, active=active, residual=residual)

    def recall(self, pair: Scalar, number: Scalar, otherwise: Array) -> Array:
        result = Variable(otherwise)
        with when((self._pairs[pair].time == self._clock.value) & (number < self._pairs[pair].length)):
            contact = self._contacts[pair * _PER_PAIR + number]
            result.value = where(contact.active, contact.residual, otherwise)
        return result.value
