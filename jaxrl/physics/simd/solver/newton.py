"""Finds the accelerations under the constraints: the minimum of MuJoCo's convex cost, by Newton's method.

Each round linearises every constraint's law at its `old` residual, solves for the accelerations, and measures the `new`
residuals. A lane is done when the linearised forces fit the true ones there. For pyramids, limits and friction loss,
that is when the same rows push as before, and the result is then exact.

The first rounds take whole steps, which is cheap and, except for elliptic cones, nearly always enough. Whole steps can
cycle, so later rounds search along the step. A lane is put in doubt if it is not done after `MOST_ROUNDS`, or
if its linear solve loses too much to rounding.

Lanes never affect each other's results: one that is done stays as it is while the others go on.
"""

from collections.abc import Iterator
from typing import Any

from jaxrl.compiler.control import count, leave_unless, when
from jaxrl.compiler.lanes import GRAPH, Array, Scalar, array, clip, is_zero, largest, minimum, where
from jaxrl.compiler.memory import Buffer, Variable
from jaxrl.physics.simd.doubts import Cause
from jaxrl.physics.simd.inertia import Inertia
from jaxrl.physics.simd.kinematics import Entries, Pose
from jaxrl.physics.simd.rows import Row
from jaxrl.physics.simd.solver import conditioning, laws, line_search, row_lists
from jaxrl.physics.simd.solver.conditioning import Rounding
from jaxrl.physics.simd.solver.contacts import Contacts
from jaxrl.physics.simd.solver.linear_step import LinearStep

MOST_ROUNDS = 500
_ROUND_OF_DOUBT = 16
"""A lane that still goes on here gives up if rounding is the cause."""
_WHOLE_STEPS, _WHOLE_STEPS_WITH_CONES = 8, 2
_TOLERANCE, _TOLERANCE_IN_DOUBLE, _LOOSEST = 1e-5, 1e-8, 1e-3
"""The misfit that is allowed, as a share of the largest acceleration. Rounding can make a constraint that barely pushes
look wrong both ways, so the share grows over the late rounds."""
_LARGEST_CHANGE = 10.0
"""No acceleration counts for more than this change of velocity in a step. Implicit damping may take the rest back."""


class Solver:
    """Solves (M + extra) qacc = force + the constraints' forces, where M is the mass matrix of the links' inertias."""

    def __init__(
        self, pose: Pose, inertias: list[Inertia], extra: Entries, rows: list[Row], contacts: Contacts | None = None
    ) -> None:
        self.contacts = contacts
        rows = [row for row in rows if row.jacobian and not is_zero(row.active)]
        self.lists, self._joining = row_lists.sorted_into_lists(rows), [row for row in rows if len(row.jacobian) > 1]
        self.linear = LinearStep(pose, inertias, extra, self.lists, contacts)
        self._largest = Variable(0.0)
        """The largest acceleration at the last measuring."""
        self._lightness = conditioning.lightness(pose.m)
        """A misfit is a force times an `invweight` of the model. That force moves a lighter env further."""

    def unconstrained(self, force: Array, rounding: Rounding | None = None) -> Array:
        qacc = Buffer(len(force))
        self.linear.solve(lambda dof: (0.0, force[dof]), True, qacc, rounding)
        return array([qacc[dof] for dof in range(len(force))])

    def solve(self, force: Array, guess: Array, rounding: Rounding) -> Array:
        """Returns qacc. The first round takes the constraints as they would be at the accelerations `guess`.

        Lanes that are in doubt already take no rounds.
        """
        doubts = rounding.doubts
        if not self.lists and not self.contacts:
            free = self.unconstrained(force, rounding)
            rounding.note_acceleration(largest(abs(free)))
            return free
        if self.contacts:
            doubts.note(Cause.ROOM, self.contacts.slots.overflowed.value)
        size = len(force)
        qacc, diagonal, forces = Buffer(size), Buffer(size), Buffer(size)
        for dof in range(size):
            qacc[dof] = guess[dof]
        on_rows = {dof for rows in self.lists for dofs in rows.couplings for dof in dofs}

        def on_joint(dof: int) -> tuple[Scalar, Scalar]:
            return (diagonal[dof], forces[dof]) if dof in on_rows else (0.0, force[dof])

        whole_steps = _WHOLE_STEPS_WITH_CONES if self.contacts and self.contacts.elliptic else _WHOLE_STEPS
        unsolved = Variable(doubts.is_sound)
        for number in count(MOST_ROUNDS):
            going = unsolved.value & ((number == 0) | self._misfits(qacc, size, number))
            unsolved.value = going
            leave_unless(going)
            if self.contacts:
                with when(number == 0):
                    self.contacts.guess()
            step = Variable(where(going, 1.0, 0.0))
            with when(number == _ROUND_OF_DOUBT):
                rounding.check(self.linear.pose, self.linear.inertias, going)
                unsolved.value &= doubts.is_sound
            with when(number >= whole_steps - 1):
                step.value = line_search.step(self._each, going, number >= whole_steps, (number & 15) == 15)
            for dof in on_rows:
                diagonal[dof], forces[dof] = 0.0, force[dof]
            predicts = going & (number > 0) & (number < whole_steps - 1)
            for rows in self.lists:
                rows.linearise(step.value, predicts, diagonal, forces)
            if self.contacts:
                self.contacts.linearise(step.value)
            self.linear.solve(on_joint, going, qacc, rounding)
        if self.contacts:
            self.contacts.remember()
        doubts.note(Cause.CONVERGENCE, unsolved.value)
        solution = array([qacc[dof] for dof in range(size)])
        rounding.note_acceleration(self._largest.value)
        rounding.note_loads([(row.jacobian, row.force(solution)) for row in self._joining])
        return solution

    def _misfits(self, qacc: Buffer, size: int, number: Scalar) -> Scalar:
        """Measures the residuals at `qacc`, and returns the lanes in which the last linearisation does not fit them."""
        misfit, values = Variable(0.0), array([qacc[dof] for dof in range(size)])
        self._largest.value = largest(abs(values))
        scale = 1 + minimum(self._largest.value, _LARGEST_CHANGE / self.linear.pose.m.opt.timestep)
        for rows in self.lists:
            rows.measure(qacc, misfit)
        if self.contacts:
            self.contacts.measure(values, misfit, scale)
        first = _TOLERANCE_IN_DOUBLE if GRAPH.get().double else _TOLERANCE
        tens = number * 0.1
        share = clip(first * tens * tens * tens, first, _LOOSEST)
        return misfit.value > share * self._lightness * scale

    def _each(self) -> Iterator[tuple[Any, laws.Law]]:
        for rows in self.lists:
            yield from rows.each()
        if self.contacts:
            yield from self.contacts.each()
