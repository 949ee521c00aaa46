"""How a constraint's force follows from its residual, which is its acceleration less its target.

Each law is the negative gradient of a convex cost. Near a residual x, the force at y is about g − C y, where C is the
cost's Hessian at x. For all but friction loss, g is zero.
"""

import dataclasses
from typing import Protocol

import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, clip, largest, maximum, minimum, sqrt, where, zeros
from jaxrl.physics.simd.algebra import TINY, symmetric


class Law(Protocol):
    def force(self, residual: Array) -> Array: ...

    def linearised(self, residual: Array) -> tuple[Array, Array]:
        """Returns C and g."""

    def resisting(self, residual: Array, change: Array) -> Array:
        """Returns C × change, which may be cheaper than forming C."""
        return self.linearised(residual)[0] @ change

    def misfit(self, old: Array, new: Array) -> Scalar:
        """Returns how far the force at `new` is from what the linearisation at `old` makes of it."""


@dataclasses.dataclass
class Bounded(Law):
    """One row, whose force is held between two bounds: an equality, a limit, or friction loss."""

    stiffness: Scalar
    least: Scalar
    most: Scalar

    def force(self, residual: Array) -> Array:
        return clip(residual * -self.stiffness, self.least, self.most)

    def linearised(self, residual: Array) -> tuple[Array, Array]:
        (force,) = self.force(residual)
        within = force == residual[0] * -self.stiffness
        return array([[where(within, self.stiffness, 0.0)]]), array([where(within, 0.0, force)])

    def misfit(self, old: Array, new: Array) -> Scalar:
        (force,) = self.force(old)
        return abs(self.force(new)[0] - where(force == old[0] * -self.stiffness, new[0] * -self.stiffness, force))


@dataclasses.dataclass
class Pyramid(Law):
    """A contact that pushes along the edges of a pyramid. The residual's tangents are scaled by their friction."""

    stiffness: Scalar

    def force(self, residual: Array) -> Array:
        edges = _edges(len(residual))
        return edges.T @ minimum(edges @ residual, 0.0) * -self.stiffness

    def linearised(self, residual: Array) -> tuple[Array, Array]:
        edges = _edges(len(residual))
        pushing = array([where(edge < 0, self.stiffness, 0.0) for edge in edges @ residual])
        return edges.T * pushing @ edges, zeros(len(residual))

    def misfit(self, old: Array, new: Array) -> Scalar:
        edges = _edges(len(old))
        changes = [where((x < 0) ^ (y < 0), abs(y), 0.0) for x, y in zip(edges @ old, edges @ new, strict=True)]
        return largest(changes) * self.stiffness


def _edges(condim: int) -> Array:
    normal, *tangents = np.eye(condim)
    return array([normal + side * tangent for tangent in tangents for side in (1, -1)] or [normal])


@dataclasses.dataclass
class Cone(Law):
    """A contact with an elliptic cone. The residual is scaled so that the cone is round, with the slope `friction`."""

    stiffness: Scalar
    friction: Scalar

    def _zones(self, residual: Array) -> tuple[Scalar, Scalar, Scalar, Array]:
        """Returns whether the contact sticks, its stiffness if it slides, and the length and direction of its slip."""
        slip = sqrt(residual[1:] @ residual[1:])
        sticks, apart = self.friction * residual[0] + slip < 0, residual[0] >= self.friction * slip
        sliding = where(sticks | apart, 0.0, self.stiffness / (1 + self.friction**2))
        return sticks, sliding, slip, residual[1:] / maximum(slip, TINY)

    def force(self, residual: Array) -> Array:
        sticks, sliding, slip, direction = self._zones(residual)
        normal = sliding * (self.friction * slip - residual[0])
        return where(sticks, residual * -self.stiffness, array([normal, *(direction * -(normal * self.friction))]))

    def linearised(self, residual: Array) -> tuple[Array, Array]:
        return symmetric(array([self.resisting(residual, way) for way in np.eye(len(residual))])), zeros(len(residual))

    def resisting(self, residual: Array, change: Array) -> Array:
        sticks, sliding, slip, direction = self._zones(residual)
        sticking, along = where(sticks, self.stiffness, 0.0), direction @ change[1:]
        normal = sliding * (change[0] - self.friction * along)
        bending = sliding * self.friction * (self.friction * slip - residual[0]) / maximum(slip, TINY)
        tangents = change[1:] * (sticking + bending) - direction * (normal * self.friction + along * bending)
        return array([normal + change[0] * sticking, *tangents])

    def misfit(self, old: Array, new: Array) -> Scalar:
        return largest(abs(self.force(new) + self.resisting(old, new)))
