"""The linear solve in each round of the solver, by the cheapest of three ways that fits a lane's constraints.

| what joins the branches of the trees | the solve |
|---|---|
| nothing | `tree_system` |
| a few scalar constraints | the same, with `ties` |
| more of them, contacts with friction, or a tendon's armature or damping | `coupled_system` |

Each lane takes the way that its own constraints ask for, so its result never depends on its neighbours.
"""

from collections.abc import Callable, Iterator

from jaxrl.compiler.control import when
from jaxrl.compiler.lanes import Array, Scalar, is_zero, largest, negate, where, zeros
from jaxrl.compiler.memory import Buffer
from jaxrl.physics.simd.inertia import Inertia
from jaxrl.physics.simd.kinematics import Entries, Pose
from jaxrl.physics.simd.solver import ties
from jaxrl.physics.simd.solver.conditioning import Rounding
from jaxrl.physics.simd.solver.contacts import Contacts
from jaxrl.physics.simd.solver.coupled_system import CoupledSystem
from jaxrl.physics.simd.solver.paths import Paths
from jaxrl.physics.simd.solver.row_lists import RowList
from jaxrl.physics.simd.solver.tree_system import TreeSystem


class LinearStep:
    """The matrix is the links' mass matrix, plus `extra`, plus the stiffness of the linearised constraints."""

    def __init__(
        self, pose: Pose, inertias: list[Inertia], extra: Entries, lists: list[RowList], contacts: Contacts | None
    ) -> None:
        self.pose, self.inertias, self.extra, self.contacts = pose, inertias, extra, contacts
        self.lists = [rows for rows in lists if rows.width > 1]
        self.paths = Paths(pose, contacts.candidates.link_pairs if contacts else [])
        couplings = [dofs for rows in self.lists for dofs in rows.couplings]
        is_dense = any(row != column for row, column in extra)
        self.coupled = is_dense or (contacts.coupled if contacts else False)
        """The lanes that take the solve in joint space."""
        may_tie = [self.paths.dofs[pair] for pair in contacts.tying_pairs] if contacts else []
        self.ties, tied = None, False
        if (couplings or may_tie) and not is_dense:
            self.ties = ties.Ties(self._each_tie, {dof for dofs in couplings + may_tie for dof in dofs}, len(pose.dofs))
            tied = self.ties.count > 0
            if may_tie or len(couplings) > ties.MOST:
                self.coupled |= self.ties.count > ties.MOST
        with when(tied | self.coupled):
            self.paths.store()
            if self.ties:
                self.ties.pack(negate(self.coupled))
        if not is_zero(self.coupled):
            self.system = CoupledSystem(self.paths, couplings + [list(dofs) for dofs in extra])
            with when(self.coupled):
                self.system.begin()
                for constraints in self._joining:
                    constraints.join(self.system)
                self.system.prepare(inertias, extra)

    @property
    def _joining(self) -> list[RowList | Contacts]:
        return [*self.lists, self.contacts] if self.contacts else [*self.lists]

    def _each_tie(self) -> Iterator[ties.Tie]:
        for rows in self.lists:
            yield from rows.ties()
        if self.contacts:
            yield from self.contacts.ties(self.paths)

    def solve(
        self, on_joint: Callable[[int], tuple[Scalar, Scalar]], lanes: Scalar, qacc: Buffer, rounding: Rounding | None
    ) -> None:
        """Stores the accelerations in the given lanes. `on_joint` gives a joint's own stiffness and its force."""

        def load(link: int) -> tuple[Array, Array, Scalar, Scalar]:
            stiffness, wrench = self.contacts.on_link(link) if self.contacts else (zeros(6, 6), zeros(6))
            own, force = on_joint(link)
            return self.inertias[link].matrix() + stiffness, wrench, own + self.extra.get((link, link), 0.0), force

        def keep(values: Array, mask: Scalar) -> None:
            for dof, value in enumerate(values):
                qacc[dof] = where(mask, value, qacc[dof])

        along_trees = lanes & negate(self.coupled)
        if not is_zero(along_trees):
            with when(True if is_zero(self.coupled) else along_trees):
                tree = TreeSystem(self.pose, load)
                free, growth = self.ties.applied_to(tree) if self.ties else (tree.free, 0.0)
                keep(tree.accelerations(free), along_trees)
                if rounding:  # A lane that is done has the same pivots as in its last round.
                    rounding.note_solve(negate(self.coupled), tree.mobilities, growth)
        if not is_zero(self.coupled):
            with when(lanes & self.coupled):
                self.system.restart(map(on_joint, range(len(self.pose.dofs))))
                for constraints in self._joining:
                    constraints.add_to(self.system)
                diagonal = self.system.diagonal()
                keep(self.system.solve(), lanes & self.coupled)
                if rounding:
                    mobilities = self.system.mobilities()
                    rounding.note_solve(lanes & self.coupled, mobilities, largest(abs(diagonal * mobilities)))
