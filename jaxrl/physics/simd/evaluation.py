"""The forward dynamics: from a state to its accelerations, as `mj_forward` has them."""

import functools
from collections.abc import Iterator

from jaxrl.compiler.lanes import Array, Scalar, zeros
from jaxrl.physics.simd import inertia, motion
from jaxrl.physics.simd.algebra import spatial
from jaxrl.physics.simd.collision.candidates import Candidates
from jaxrl.physics.simd.forces.coordinates import Load, joint_forces
from jaxrl.physics.simd.forces.totals import Forces
from jaxrl.physics.simd.kinematics import Entries, Pose
from jaxrl.physics.simd.parameters import Data
from jaxrl.physics.simd.solver.conditioning import Rounding
from jaxrl.physics.simd.solver.contacts import Contact, Contacts
from jaxrl.physics.simd.solver.newton import Solver


class Evaluation:
    def __init__(self, candidates: Candidates, data: Data, rounding: Rounding, is_read: Scalar) -> None:
        """`is_read` says whether derived fields are taken from this evaluation."""
        m = candidates.m
        self.m, self.data, self.pairs, self.doubts = m, data, candidates.pairs, rounding.doubts
        self.gravity = zeros(3) if m.disabled("GRAVITY") else m.opt.gravity
        self.pose = pose = Pose(m, data)
        self.velocities = motion.from_joints(pose, data.qvel)
        self.inertias = inertia.of_links(pose)
        drift = motion.accelerations(self.velocities, data.qvel, zeros(m.nv), self.gravity)
        self.qfrc_bias = inertia.on_joints(pose, inertia.wrenches(self.inertias, self.velocities, drift))
        self.forces = forces = Forces(m, data, pose, self.velocities)
        self.qfrc_smooth = forces.qfrc - self.qfrc_bias + joint_forces(pose, self.applied)
        self._contacts = Contacts(candidates, self.velocities, rounding, is_read) if candidates.pairs else None
        solver = Solver(pose, self.inertias, forces.inertia, forces.rows, self._contacts)
        self.qacc = solver.solve(self.qfrc_smooth, data.qacc_warmstart, rounding)

    @property
    def applied(self) -> list[Load]:
        """`xfrc_applied`, as a load on each body."""
        each = enumerate(zip(self.pose.xipos, self.data.xfrc_applied, strict=True))
        return [Load(body, point, spatial(wrench[3:], wrench[:3])) for body, (point, wrench) in each]

    def contacts(self) -> Iterator[Contact]:
        """Loops over the contacts, in the kernel."""
        if self._contacts:
            yield from self._contacts.solved()

    @functools.cached_property
    def accelerations(self) -> motion.Motions:
        return motion.accelerations(self.velocities, self.data.qvel, self.qacc, self.gravity)

    @functools.cached_property
    def qfrc_constraint(self) -> Array:
        motions = motion.from_joints(self.pose, self.qacc).of_links
        needed = inertia.on_joints(self.pose, [own.matrix() @ motions[link] for link, own in enumerate(self.inertias)])
        return needed + times(self.forces.inertia, self.qacc) - self.qfrc_smooth


def times(entries: Entries, vector: Array) -> Array:
    """Returns the product of a symmetric matrix and a vector."""
    product = zeros(len(vector))
    for (row, column), entry in entries.items():
        product[row] += entry * vector[column]
        if row != column:
            product[column] += entry * vector[row]
    return product
