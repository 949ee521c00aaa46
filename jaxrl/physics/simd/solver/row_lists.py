"""The scalar constraints that act in some lane, in lists that the solver's loops walk."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from jaxrl.compiler.control import count, when
from jaxrl.compiler.graph import INDEX
from jaxrl.compiler.lanes import Scalar, array, is_known, maximum, where
from jaxrl.compiler.memory import Buffer, Field, Records, Variable
from jaxrl.physics.simd.rows import Row
from jaxrl.physics.simd.solver import laws
from jaxrl.physics.simd.solver.coupled_system import CoupledSystem
from jaxrl.physics.simd.solver.ties import Tie


class RowList:
    """Rows with at most `width` entries each. All are of friction loss, or none is."""

    def __init__(self, rows: list[Row], width: int) -> None:
        self.width, self._is_friction = width, _is_friction(rows[0])
        self._records = Records(
            len(rows),
            length=Field(kind=INDEX),
            **dict.fromkeys(("stiffness", "target", "least", "most", "invweight", "compliance"), Field()),
            rank=Field(changing=True),
            **dict.fromkeys(("old", "new", "pull"), Field((1,), changing=True)),
        )
        self._entries = Records(len(rows) * width, dof=Field(kind=INDEX), slope=Field())
        self.couplings = [list(row.jacobian) for row in rows]
        self._count: Scalar = 0
        counter = Variable(0)
        for row in rows:
            # While every row so far is always there, their places are known when compiling.
            is_certain = is_known([row.active, self._count]) and row.active
            with when(row.active):
                self._append(self._count if is_certain else counter.value, row)
                counter.value += 1
            self._count = self._count + 1 if is_certain else counter.value

    def _append(self, index: Scalar, row: Row) -> None:
        bounds = {"least": row.least, "most": row.most, "length": len(row.jacobian), "compliance": 1 - row.impedance}
        self._records.write(
            index, stiffness=row.stiffness, target=row.target, invweight=row.invweight, old=0.0, **bounds
        )
        for number, (dof, slope) in enumerate(row.jacobian.items()):
            self._entries.write(index * self.width + number, dof=dof, slope=slope)

    def _entries_of(self, index: Scalar, length: Scalar | None = None) -> Iterator[tuple[Scalar, Any]]:
        """Loops over a row's first entries, or all of them. A short loop of a known length is unrolled."""
        length = self._records[index].length if length is None else length
        for number in range(length) if is_known(length) and length <= 2 else count(length):
            yield number, self._entries[index * self.width + number]

    def _each(self) -> Iterator[tuple[Scalar, Any, laws.Law]]:
        for index in count(self._count):
            row = self._records[index]
            yield index, row, laws.Bounded(row.stiffness, row.least, row.most)

    def each(self) -> Iterator[tuple[Any, laws.Law]]:
        for _, row, law in self._each():
            yield row, law

    def measure(self, qacc: Buffer, misfit: Variable) -> None:
        """Sets each row's `new` residual, and raises `misfit` to the largest error of a linearisation."""
        for index, row, law in self._each():
            total = Variable(-row.target)
            for dof, slope in self._slopes(index):
                total.value += slope * qacc[dof]
            row.new = new = array([total.value])
            misfit.value = maximum(misfit.value, law.misfit(row.old, new) * row.invweight)

    def linearise(self, step: Scalar, predicts: Scalar, diagonal: Buffer, forces: Buffer) -> None:
        """Moves each `old` residual a step toward the `new` one, and adds what acts there on single joints.

        Friction that slid the wrong way may have to stick, or to slide the other way, and taking the wrong one costs
        rounds or swings for ever. In the lanes of `predicts`, it takes what it would do if nothing else changed.
        """
        for index, row, law in self._each():
            before, new = row.old, row.new
            old = before + (new - before) * step
            if self._is_friction:
                force = law.force(before)
                slid = abs(force[0]) >= row.most
                old = where(predicts & slid, (new - force * row.invweight) * row.compliance, old)
            row.old = old
            ((stiffness,),), (bound,) = law.linearised(old)
            for _, entry in self._entries_of(index):
                if self.width == 1:
                    diagonal[entry.dof] += stiffness * (entry.slope * entry.slope)
                    forces[entry.dof] += entry.slope * (bound + stiffness * row.target)
                elif self._is_friction:
                    forces[entry.dof] += entry.slope * bound

    def ties(self) -> Iterator[Tie]:
        for index, row, law in self._each():
            yield Tie(row, law, row.target, functools.partial(self._slopes, index))

    def _slopes(self, index: Scalar) -> Iterator[tuple[Scalar, Scalar]]:
        for _, entry in self._entries_of(index):
            yield entry.dof, entry.slope

    def join(self, system: CoupledSystem) -> None:
        for index in count(self._count):
            for number, entry in self._entries_of(index):
                for _, earlier in self._entries_of(index, number):
                    system.join(entry.dof, earlier.dof)

    def add_to(self, system: CoupledSystem) -> None:
        for index, row, law in self._each():
            stiffness = law.linearised(row.old)[0][0, 0]
            for number, entry in self._entries_of(index):
                system.add_force(entry.dof, stiffness * entry.slope * row.target)
                for _, earlier in self._entries_of(index, number + 1):
                    system.add_entry(entry.dof, earlier.dof, stiffness * entry.slope * earlier.slope)


def sorted_into_lists(rows: list[Row]) -> list[RowList]:
    """Puts rows that are alike into one list, in which what they share is known when compiling."""
    alike: dict[tuple[int, bool], list[Row]] = {}
    for row in rows:
        alike.setdefault((min(len(row.jacobian), 3), _is_friction(row)), []).append(row)
    return [RowList(members, max(len(row.jacobian) for row in members)) for members in alike.values()]


def _is_friction(row: Row) -> bool:
    return not (is_known(row.most) and row.most == math.inf)
