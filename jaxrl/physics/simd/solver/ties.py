"""Adds a few scalar constraints between branches to the tree's solve, as an update of low rank (Woodbury's identity).

Such a tie is a contact without friction between two moving links, or a row with several entries. Each lane packs its
own ties from rank 0 upwards, so the cost follows the lane that has most.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jaxrl.compiler.control import count, leave_unless, when
from jaxrl.compiler.lanes import Array, Scalar, maximum, sqrt, where
from jaxrl.compiler.memory import Buffer, Field, Records, Variable
from jaxrl.physics.simd.solver.laws import Law
from jaxrl.physics.simd.solver.tree_system import TreeSystem

MOST = 12
"""With more ties than this, a lane's solve is quicker in joint space."""


class Tie(NamedTuple):
    constraint: Any
    """Its record, which has `stiffness`, the `old` residual, and room for its `rank`."""
    law: Law
    target: Scalar
    entries: Callable[[], Iterator[tuple[Scalar, Scalar]]]
    """Loops over its Jacobian, as degrees of freedom and slopes."""


class Ties:
    """`each` loops over all ties, and `dofs` has every degree of freedom that one may act on."""

    def __init__(self, each: Callable[[], Iterator[Tie]], dofs: set[int], size: int) -> None:
        self._each, self._dofs, self._size = each, dofs, size
        self._jacobians, self._ranks = Buffer(MOST * size), Variable(0)
        total = Variable(0.0)
        for tie in each():
            is_active = tie.constraint.stiffness > 0
            tie.constraint.rank = where(is_active, total.value, -1.0)
            total.value += is_active
        self.count = total.value
        """How many ties each lane has."""

    def pack(self, lanes: Scalar) -> None:
        """Forms the Jacobian of each rank, for lanes that have at most `MOST` ties."""
        for rank in count(MOST):
            leave_unless(lanes & (self.count > rank))
            self._ranks.value = rank + 1
            for dof in count(self._size):
                self._jacobians[rank * self._size + dof] = 0.0
            for tie in self._each():
                here = lanes & (tie.constraint.rank == rank)
                with when(here):
                    for dof, slope in tie.entries():
                        self._jacobians[rank * self._size + dof] += where(here, slope, 0.0)

    def applied_to(self, tree: TreeSystem) -> tuple[Array, Scalar]:
        """Returns the tree's `free` accelerations with the ties' forces added, and the growth of their own solve.

        With s² the stiffness of the linearised ties and A their Jacobians through the tree's inverse, the forces are
        s μ, where (1 + s A s) μ = s (target − the accelerations without ties).
        """
        ranks, size = self._ranks.value, self._size
        felt, matrix, free = Buffer(MOST * size), Buffer(MOST * MOST), Variable(tree.free)
        rows = Records(MOST, **dict.fromkeys(("scale", "demand", "diagonal"), Field(changing=True)))
        for rank in count(ranks):
            stiffness, target = self._linearised(rank)
            scale, weighted = sqrt(stiffness), {}
            for dof, force in tree.felt(functools.partial(self._slope, rank)):
                felt[rank * size + dof], weighted[dof] = force, force * tree.mobilities[dof]
                target -= force * tree.free[dof]
            rows.write(rank, scale=scale, demand=scale * target)
            for other in count(rank + 1):
                products = [force * felt[other * size + dof] for dof, force in weighted.items()]
                response = sum(sum(products[start::3]) for start in range(3))
                matrix[rank * MOST + other] = scale * rows[other].scale * response + (other == rank)
            rows[rank].diagonal = matrix[rank * MOST + rank]
        growth = _solve(matrix, rows, ranks)
        for rank in count(ranks):
            force = rows[rank].demand * rows[rank].scale
            free.value = [
                start + force * felt[rank * size + dof] * tree.mobilities[dof] for dof, start in enumerate(free.value)
            ]
        return free.value, growth

    def _slope(self, rank: Scalar, dof: int) -> Scalar:
        return self._jacobians[rank * self._size + dof] if dof in self._dofs else 0.0

    def _linearised(self, rank: Scalar) -> tuple[Scalar, Scalar]:
        stiffness, target = Variable(0.0), Variable(0.0)
        for tie in self._each():
            here = tie.constraint.rank == rank
            stiffness.value = where(here, tie.law.linearised(tie.constraint.old)[0][0, 0], stiffness.value)
            target.value = where(here, tie.target, target.value)
        return stiffness.value, target.value


def _solve(matrix: Buffer, rows: Records, size: Scalar) -> Scalar:
    """Replaces each row's `demand` with the solution. The matrix is positive definite; its lower half is given.

    Returns the growth, which is large where stiff ties repeat each other.
    """
    growth = Variable(0.0)
    for done in count(size):
        pivot = size - 1 - done
        mobility = 1 / matrix[pivot * MOST + pivot]
        growth.value = maximum(growth.value, abs(rows[pivot].diagonal * mobility))
        for row in count(pivot):
            gain = matrix[pivot * MOST + row] * mobility
            rows[row].demand -= gain * rows[pivot].demand
            for column in count(row + 1):
                matrix[row * MOST + column] -= gain * matrix[pivot * MOST + column]
    for row in count(size):
        for column in count(row):
            rows[row].demand -= matrix[row * MOST + column] * rows[column].demand
        rows[row].demand /= matrix[row * MOST + row]
    return growth.value
