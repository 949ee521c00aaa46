"""Contacts as constraints. They stay in the space of the links: no row as long as qvel is ever formed.

Each direction of a contact is a wrench about the origin of the later of its two links. All the contacts of a pair of
links sum to one stiffness matrix [6, 6] and one wrench.
"""

import functools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxrl.compiler.control import count, when
from jaxrl.compiler.graph import INDEX
from jaxrl.compiler.lanes import Array, Scalar, array, is_zero, maximum, where, zeros
from jaxrl.compiler.memory import Field, Records, Table, Variable
from jaxrl.physics.simd import motion
from jaxrl.physics.simd.algebra import motion_at, plus_product, symmetric
from jaxrl.physics.simd.collision.candidates import Candidates
from jaxrl.physics.simd.kinematics import WORLD
from jaxrl.physics.simd.motion import Motions
from jaxrl.physics.simd.solver import contact_terms, laws
from jaxrl.physics.simd.solver.conditioning import Rounding
from jaxrl.physics.simd.solver.coupled_system import CoupledSystem
from jaxrl.physics.simd.solver.paths import Paths
from jaxrl.physics.simd.solver.ties import Tie

_UPPER = np.triu_indices(6)


class Contact(NamedTuple):
    """One slot after the solve, for sensors. `frame` has the normal and two tangents as rows, and `force` is in it."""

    present: Scalar
    active: Scalar
    """Whether it is a constraint, which one in the gap beyond the margin is not."""
    geoms: Array
    pair: Scalar
    """The pair's place among those that may touch."""
    dist: Scalar
    pos: Array
    frame: Array
    force: Array


class Contacts:
    """The contacts of one pose. `coupled` marks the lanes that have one between two moving links, other than a tie."""

    def __init__(self, candidates: Candidates, velocities: Motions, rounding: Rounding, are_read: Scalar) -> None:
        self._are_read = are_read
        self.pose, self.m, self.candidates = velocities.pose, candidates.m, candidates
        self._rounding = rounding
        self.slots, link_pairs = candidates.collide(self.pose), candidates.link_pairs
        self.elliptic = contact_terms.is_elliptic(self.m)
        self._grounded = {high: number for number, (low, high) in enumerate(link_pairs) if low == WORLD}
        """The number of each link's pair with the world. These pairs come first."""
        self._links = sorted({link for both in link_pairs for link in both})
        self._members = Table([[self._links.index(link) for link in both] for both in link_pairs])
        self._origins = Table([self.pose.origin(link) for link in self._links])
        self._sums = Records(len(link_pairs), stiffness=Field((21,)), wrench=Field((6,)))
        for number in count(len(self._grounded)):
            self._sums.write(number, stiffness=0.0, wrench=0.0)
        self._constraints = {
            condim: contact_terms.records(self.slots.capacity, condim) for condim in candidates.condims
        }
        self._counts = {condim: Variable(0) for condim in candidates.condims}
        ranges = Field((len(candidates.condims),), INDEX)
        self._touching = Records(len(link_pairs), pair=Field(kind=INDEX), start=ranges, stop=ranges)
        """The pairs of links that touch, each with the range of its constraints of each condim."""
        self._touching_count = Variable(0)
        moving = [
            (pair.condim, tuple(sorted(links)))
            for pair, links in zip(candidates.pairs, candidates.links, strict=True)
            if WORLD not in links
        ]
        adheres = not (is_zero(self.m.geom_adhesion) and is_zero(self.m.pair_adhesion))
        tying = {links for condim, links in moving if condim == 1 and not adheres}
        self.tying_pairs = [number for number, links in enumerate(link_pairs) if links in tying]
        """The pairs of moving links that may have contacts which count as `ties`."""
        self.coupled = self._gather(velocities, coupling={condim for condim, _ in moving if condim > 1 or adheres})

    def _relative(self, motions: Table, pair: Scalar) -> Array:
        """Returns the motion of the later link of a pair against the earlier."""
        low, high = self._members[pair]
        if len(self._grounded) == len(self.candidates.link_pairs):
            return motions[high]
        return motions[high] - motion_at(motions[low], self._origins[high] - self._origins[low])

    def _table(self, motions: Motions) -> Table:
        return Table([motions.of_links[link] for link in self._links])

    def _gather(self, velocities: Motions, coupling: set[int]) -> Scalar:
        """Lists the pairs of links that touch, always in the same order, and makes constraints of their slots.

        Returns the lanes that have a contact between moving links, of one of the condims in `coupling`.
        """
        table, coupled = self._table(velocities), Variable(False)
        links = Table(self.candidates.link_pairs)
        for pair in count(len(self.candidates.link_pairs)):
            chains = {condim: self.candidates.chain(pair, condim) for condim in self._constraints}
            with when(functools.reduce(operator.or_, map(self.slots.is_used, chains.values()))):
                start = {condim: counter.value for condim, counter in self._counts.items()}
                origin, velocity = self._origins[self._members[pair][1]], self._relative(table, pair)
                stiffness = Variable(0.0)
                for condim, chain in chains.items():
                    for slot in self.slots.each(chain):
                        index = self._counts[condim].value
                        terms = contact_terms.terms(self.m, self.slots.contacts[slot], condim, origin, velocity)
                        self._constraints[condim].write(
                            index, slot=slot, pair=pair, number=index - start[condim], old=0.0, **terms
                        )
                        self._counts[condim].value = index + 1
                        stiffness.value += contact_terms.size(self.m, terms)
                        if condim in coupling:
                            coupled.value |= terms["active"] & (pair >= len(self._grounded))
                for link in links[pair]:
                    self._rounding.note_contacts(link, stiffness.value)
                stop = [counter.value for counter in self._counts.values()]
                self._touching.write(self._touching_count.value, pair=pair, start=list(start.values()), stop=stop)
                self._touching_count.value += 1
        return coupled.value if coupling else False

    def _of_pair(self, number: Scalar) -> Iterator[tuple[Any, laws.Law]]:
        for side, (condim, records) in enumerate(self._constraints.items()):
            for index in count(self._touching[number].start[side], self._touching[number].stop[side]):
                yield records[index], contact_terms.law(self.m, records[index], condim)

    def each(self) -> Iterator[tuple[Any, laws.Law]]:
        for condim, records in self._constraints.items():
            for index in count(self._counts[condim].value):
                yield records[index], contact_terms.law(self.m, records[index], condim)

    def measure(self, qacc: Array, misfit: Variable, scale: Scalar) -> None:
        """Sets each constraint's `new` residual, and raises `misfit` to the largest error of a linearisation.

        A misfit is an acceleration, which the solver holds to a share of `scale`. A cone's never reaches zero, so
        where the results `are_read`, it is also held to ten times that share of its own force.
        """
        table = self._table(motion.from_joints(self.pose, qacc))
        for number in count(self._touching_count.value):
            acceleration = self._relative(table, self._touching[number].pair)
            for constraint, law in self._of_pair(number):
                constraint.new = new = plus_product(-constraint.target, constraint.directions, acceleration)
                error, weight = law.misfit(constraint.old, new), constraint.invweight
                if isinstance(law, laws.Cone) and not is_zero(self._are_read):
                    weight = maximum(weight, where(self._are_read, scale * 0.1 / (1 + law.force(new)[0]), 0.0))
                misfit.value = maximum(misfit.value, error * weight)

    def guess(self) -> None:
        """Replaces the residuals of the warm start with those that the same contacts last had."""
        for condim, records in self._constraints.items():
            for index in count(self._counts[condim].value):
                constraint = records[index]
                constraint.new = self.candidates.histories[condim].recall(
                    constraint.pair, constraint.number, constraint.new
                )

    def remember(self) -> None:
        for condim, records in self._constraints.items():
            history = self.candidates.histories[condim]
            history.tick()
            for index in count(self._counts[condim].value):
                constraint = records[index]
                history.remember(constraint.pair, constraint.number, constraint.active, constraint.new)

    def linearise(self, step: Scalar) -> None:
        """Moves each `old` residual a step toward the `new` one, and sums each pair's stiffness and wrench there."""
        for number in count(self._touching_count.value):
            stiffness, wrench = Variable(zeros(21)), Variable(zeros(6))
            for constraint, law in self._of_pair(number):
                old = constraint.old
                constraint.old = old = old + (constraint.new - old) * step
                hessian, directions = law.linearised(old)[0], constraint.directions
                force = hessian @ constraint.target
                force[0] -= constraint.adhesion
                wrench.value = plus_product(wrench.value, directions.T, force)
                total = stiffness.value
                for direction, response in zip(directions, hessian @ directions, strict=True):
                    total = total + np.outer(direction, response)[_UPPER]
                stiffness.value = total
            self._sums.write(self._touching[number].pair, stiffness=stiffness.value, wrench=wrench.value)

    def on_link(self, link: int) -> tuple[Array, Array]:
        """Returns the stiffness and the wrench of a link's contacts with the world."""
        if link not in self._grounded:
            return zeros(6, 6), zeros(6)
        sums = self._sums[self._grounded[link]]
        return _stiffness(sums), sums.wrench

    def ties(self, paths: Paths) -> Iterator[Tie]:
        for index in count(self._counts[1].value if self.tying_pairs else 0):
            constraint = self._constraints[1][index]
            with when(constraint.pair >= len(self._grounded)):
                entries = functools.partial(self._entries, paths, constraint)
                yield Tie(constraint, contact_terms.law(self.m, constraint, 1), constraint.target[0], entries)

    def _entries(self, paths: Paths, constraint: Any) -> Iterator[tuple[Scalar, Scalar]]:
        (direction,), pair = constraint.directions, constraint.pair
        for _, dof, moved in paths.each(pair, self._origins[self._members[pair][1]]):
            yield dof, direction @ moved

    def join(self, system: CoupledSystem) -> None:
        for number in count(self._touching_count.value):
            system.join_links(self._touching[number].pair)

    def add_to(self, system: CoupledSystem) -> None:
        for number in count(self._touching_count.value):
            pair = self._touching[number].pair
            sums, origin = self._sums[pair], self._origins[self._members[pair][1]]
            system.add_contacts(pair, origin, functools.partial(_stiffness, sums), sums.wrench)

    def solved(self) -> Iterator[Contact]:
        """Loops over the contacts, with the forces at the last measured accelerations."""
        for constraint, law in self.each():
            found, force = self.slots.contacts[constraint.slot], law.force(constraint.new)
            force[0] -= constraint.adhesion
            force = where(constraint.active, array([*(force * constraint.scales), *zeros(6 - len(force))]), 0.0)
            names = found.geoms, found.pair
            yield Contact(
                found.present, constraint.active, *names, found.dist, found.pos, contact_terms.frame(found), force
            )


def _stiffness(sums: Any) -> Array:
    matrix = zeros(6, 6)
    matrix[_UPPER] = sums.stiffness
    return symmetric(matrix)
