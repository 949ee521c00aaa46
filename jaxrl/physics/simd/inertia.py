"""The inertia of each link, and the forces that it takes to move the links."""

from typing import NamedTuple

import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, identity, zeros
from jaxrl.physics.simd import algebra
from jaxrl.physics.simd.algebra import IDENTITY, cross, matrix_of, plus_cross, skew, spatial, symmetric
from jaxrl.physics.simd.kinematics import BALL, HINGE, WORLD, Pose
from jaxrl.physics.simd.motion import Motions


class Inertia(NamedTuple):
    """A rigid body's mass, and its first and second moments about a point."""

    mass: Scalar
    moment: Array
    rotational: Array
    spread: Scalar = 0.0
    """For a link, the mean of `rotational`'s diagonal. No rotation changes it, so in most models it is a constant."""

    def plus(self, other: "Inertia") -> "Inertia":
        return Inertia(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def moved(self, offset: Array) -> "Inertia":
        """Returns the inertia about the origin, of a body whose own point is at `offset`."""
        moment = self.moment + offset * self.mass
        return Inertia(
            self.mass,
            moment,
            symmetric(self.rotational - skew(offset) @ skew(moment) - skew(self.moment) @ skew(offset)),
        )

    def rotated(self, rotation: Array) -> "Inertia":
        # What all three axes have in common does not rotate. For a capsule, that leaves one axis of three.
        first, second, third = np.diag(self.rotational)
        common = IDENTITY * (first if identity(first) == identity(second) else third)
        rest = rotation @ (self.rotational - common) @ rotation.T
        return Inertia(self.mass, rotation @ self.moment, symmetric(rest + common))

    def matrix(self) -> Array:
        """Returns the matrix [6, 6] that takes a motion to a momentum."""
        return np.block([[self.rotational, skew(self.moment)], [skew(self.moment).T, IDENTITY * self.mass]])


def of_links(pose: Pose) -> list[Inertia]:
    """Returns each link's inertia about its origin. Its bodies are summed in their own frame, which is constant."""
    m, nothing = pose.m, Inertia(0.0, zeros(3), zeros(3, 3))
    places: dict[int, tuple[Array, Array]] = {}
    totals = [nothing] * m.nv
    for body, link in enumerate(pose.links):
        if link == WORLD:
            continue
        if m.body_dofnum[body]:
            joint = m.dof_jntid[link]
            pos, mat = (-m.jnt_pos[joint] if m.jnt_type[joint] in (BALL, HINGE) else zeros(3)), IDENTITY
        else:
            pos, mat = places[m.body_parentid[body]]
            pos, mat = pos + mat @ m.body_pos[body], mat @ matrix_of(m.body_quat[body])
        places[body] = pos, mat
        own = Inertia(m.body_mass[body], zeros(3), IDENTITY * m.body_inertia[body])
        own = own.rotated(mat @ matrix_of(m.body_iquat[body])).moved(pos + mat @ m.body_ipos[body])
        totals[link] = totals[link].plus(own)
    return [
        total.rotated(pose.xmat[body])._replace(spread=np.trace(total.rotational) * (1 / 3))
        for total, body in zip(totals, m.dof_bodyid, strict=True)
    ]


def of_subtrees(pose: Pose, inertias: list[Inertia]) -> list[Inertia]:
    """Returns the inertia of each link together with all those below it."""
    totals = list(inertias)
    for link, dof in reversed(list(enumerate(pose.dofs))):
        if dof.parent != WORLD:
            totals[dof.parent] = totals[dof.parent].plus(totals[link].moved(dof.offset))
    return totals


def wrenches(inertias: list[Inertia], velocities: Motions, accelerations: Motions) -> list[Array]:
    """Returns the wrench that each link needs for its acceleration, by Newton's and Euler's equations."""
    needed = []
    for link, inertia in enumerate(inertias):
        spin, velocity = np.split(velocities.of_links[link], 2)
        turning, moving = np.split(accelerations.of_links[link], 2)
        at_origin = plus_cross(moving, spin, velocity)
        torque = plus_cross(inertia.rotational @ turning, spin, inertia.rotational @ spin)
        force = plus_cross(at_origin * inertia.mass, turning, inertia.moment)
        force = plus_cross(force, spin, cross(spin, inertia.moment))
        needed.append(spatial(plus_cross(torque, inertia.moment, at_origin), force))
    return needed


def on_joints(pose: Pose, wrenches: list[Array]) -> Array:
    """Returns the joint forces [nv] that do the same work as a wrench on each link."""
    totals = list(wrenches)
    for link, dof in reversed(list(enumerate(pose.dofs))):
        if dof.parent != WORLD:
            shifted = algebra.wrench_from(totals[link], dof.offset)
            totals[dof.parent] = totals[dof.parent] + shifted
    return array([dof.axis @ total for dof, total in zip(pose.dofs, totals, strict=True)])
