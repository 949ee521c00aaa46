"""The forward dynamics: from a state to its accelerations, as `mj_forward` has them."""

import functools
from collections.abc import Iterator

from jaxrl.compiler.lanes import Array, Scalar, zeros
from jaxrl.physics.simd import inertia, motion
from jaxrl.physics.simd.algebra import spatial, wrench_from
from jaxrl.physics.simd.collision.candidates import Candidates
from jaxrl.physics.simd.forces.totals import Forces
from jaxrl.physics.simd.kinematics import WORLD, Pose
from jaxrl.physics.simd.parameters import Data
from jaxrl.physics.simd.solver.conditioning import Rounding
from jaxrl.physics.simd.solver.contacts import Contact, Contacts
from jaxrl.physics.simd.solver.linear_step import Entries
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
        self.qfrc_smooth = forces.qfrc - self.qfrc_bias + inertia.on_joints(pose, self._applied())
        self._contacts = Contacts(candidates, self.velocities, rounding, is_read) if candidates.pairs else None
        solver = Solver(pose, self.inertias, forces.inertia, forces.rows, self._contacts)
        self.qacc = solver.solve(self.qfrc_smooth, data.qacc_warmstart, rounding)

    def _applied(self) -> list[Array]:
        """Returns `xfrc_applied` as a wrench on each link."""
        wrenches = [zeros(6) for _ in self.pose.dofs]
        for link, point, applied in zip(self.pose.links, self.pose.xipos, self.data.xfrc_applied, strict=True):
            if link != WORLD:
                wrenches[link] += wrench_from(spatial(applied[3:], applied[:3]), point - self.pose.origin(link))
        return wrenches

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
