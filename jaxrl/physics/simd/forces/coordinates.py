"""Lengths that depend on the joints, such as a tendon's, and how forces along them or on bodies reach the joints."""

from collections.abc import Iterable
from typing import NamedTuple

from jaxrl.compiler.lanes import Array, Scalar, is_zero, zeros
from jaxrl.physics.simd.algebra import cross, spatial, wrench_from
from jaxrl.physics.simd.inertia import on_joints
from jaxrl.physics.simd.kinematics import WORLD, Pose, Sparse


class Coordinate(NamedTuple):
    """A length or an angle, with its derivative by each degree of freedom."""

    length: Scalar
    jacobian: Sparse

    def times(self, rates: Array) -> Scalar:
        return sum((entry * rates[dof] for dof, entry in self.jacobian.items()), 0.0)

    def scaled(self, factor: Scalar) -> "Coordinate":
        return Coordinate(self.length * factor, combined([(factor, self.jacobian)]))

    def push(self, qfrc: Array, force: Scalar) -> None:
        """Adds what a force along the coordinate does to the joints to `qfrc`."""
        for dof, entry in self.jacobian.items():
            qfrc[dof] += entry * force


class Load(NamedTuple):
    """A wrench on a body, about a point."""

    body: int
    point: Array
    wrench: Array


def combined(terms: Iterable[tuple[Scalar, Sparse]]) -> Sparse:
    """Returns the sum of rows, each times its factor."""
    total: Sparse = {}
    for factor, row in terms:
        for dof, entry in row.items():
            total[dof] = total.get(dof, 0.0) + factor * entry
    return total


def without_zeros(row: Sparse) -> Sparse:
    return {dof: entry for dof, entry in row.items() if not is_zero(entry)}


def projected(pose: Pose, load: Load, apart_from: int = 0) -> Sparse:
    """Returns the force that a load puts on each degree of freedom that moves its body, but not body `apart_from`."""
    shared = pose.chain(apart_from)
    return {
        dof: pose.dofs[dof].axis @ wrench_from(load.wrench, load.point - pose.dofs[dof].origin)
        for dof in pose.chain(load.body)
        if dof not in shared
    }


def relative_jacobian(pose: Pose, bodies: tuple[int, int], points: tuple[Array, Array]) -> dict[int, Array]:
    """Returns the motion [6] of the first body's point less that of the second's, for each degree of freedom."""
    first, second = (pose.jacobian(body, point) for body, point in zip(bodies, points, strict=True))
    columns = first | {dof: -motion for dof, motion in second.items()}
    for dof in first.keys() & second.keys():
        columns[dof] = spatial(zeros(3), cross(pose.dofs[dof].axis[:3], points[0] - points[1]))
    return columns


def joint_forces(pose: Pose, loads: Iterable[Load]) -> Array:
    """Returns the forces [nv] that many loads put on the joints."""
    wrenches = [zeros(6) for _ in pose.dofs]
    for body, point, wrench in loads:
        if (link := pose.links[body]) != WORLD:
            wrenches[link] += wrench_from(wrench, point - pose.origin(link))
    return on_joints(pose, wrenches)
