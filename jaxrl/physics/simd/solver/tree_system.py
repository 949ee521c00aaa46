"""Solves for the accelerations of trees of links in linear time: Featherstone's articulated-body algorithm.

A contact with the fixed world only adds to one link's inertia and wrench, and a joint's limit or friction to one entry
of the diagonal, so the same solve serves with those constraints in it.
"""

from collections.abc import Callable, Iterator

import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, zeros
from jaxrl.physics.simd.algebra import motion_at, plus_product, symmetric, wrench_from
from jaxrl.physics.simd.kinematics import WORLD, Pose

Load = Callable[[int], tuple[Array, Array, Scalar, Scalar]]
"""Gives a link's inertia matrix [6, 6] and the wrench [6] on it, and its joint's own inertia and force."""


class TreeSystem:
    """The pass from the leaves to the roots, which is a factorisation LᵀDL of the matrix in joint space."""

    def __init__(self, pose: Pose, load: Load) -> None:
        self.pose, size = pose, len(pose.dofs)
        self.mobilities = zeros(size)
        """The acceleration of each joint for a unit force, if its parent is held and all below it is free."""
        self.free = zeros(size)
        """The acceleration that each joint would have if its parent did not accelerate."""
        self._gains = zeros(size, 6)
        from_below: dict[int, tuple[Array, Array]] = {}
        for link, dof in reversed(list(enumerate(pose.dofs))):
            inertia, wrench, armature, force = load(link)
            if link in from_below:
                inertia, wrench = inertia + from_below[link][0], wrench + from_below[link][1]
            momentum = inertia @ dof.axis
            self.mobilities[link] = mobility = 1 / plus_product(armature, dof.axis, momentum)
            self.free[link], self._gains[link] = plus_product(force, dof.axis, wrench) * mobility, momentum * mobility
            if dof.parent == WORLD:
                continue
            inertia = _shifted(symmetric(inertia - np.outer(self._gains[link], momentum)), dof.offset)
            wrench = wrench_from(wrench - momentum * self.free[link], dof.offset)
            if dof.parent in from_below:
                inertia, wrench = inertia + from_below[dof.parent][0], wrench + from_below[dof.parent][1]
            from_below[dof.parent] = inertia, wrench

    def felt(self, force: Callable[[int], Scalar]) -> Iterator[tuple[int, Scalar]]:
        """Yields what each joint feels of other forces on the joints. Times its mobility, that would add to `free`."""
        wrenches = {link: zeros(6) for link in range(WORLD, len(self.pose.dofs))}
        for link, dof in reversed(list(enumerate(self.pose.dofs))):
            felt = plus_product(force(link), dof.axis, wrenches[link])
            wrenches[dof.parent] += wrench_from(wrenches[link] - self._gains[link] * felt, dof.offset)
            yield link, felt

    def accelerations(self, free: Array) -> Array:
        """Makes the pass from the roots to the leaves, and returns qacc."""
        qacc, motions = zeros(len(free)), {WORLD: zeros(6)}
        for link, dof in enumerate(self.pose.dofs):
            inherited = motion_at(motions[dof.parent], dof.offset)
            qacc[link] = plus_product(free[link], -self._gains[link], inherited)
            motions[link] = inherited + dof.axis * qacc[link]
        return qacc


def _shifted(inertia: Array, offset: Array) -> Array:
    """Returns an inertia matrix that is about a point `offset` from the origin, as one about the origin."""
    half = array([wrench_from(column, offset) for column in inertia.T]).T
    return symmetric(array([wrench_from(row, offset) for row in half]))
