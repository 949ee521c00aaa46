"""A triangle of a height field with all the ground below it, and how a geom may overlap that."""

from collections.abc import Callable
from typing import NamedTuple

from jaxrl.compiler.lanes import Array, Scalar, array, negate, where, zeros
from jaxrl.physics.simd.algebra import IDENTITY, cross, norm
from jaxrl.physics.simd.collision.colliders.choices import all_of, any_of, choose

UP = IDENTITY[2]
ON_EDGE = 1e-5
"""C takes a point that is this far outside a triangle to be in it."""


def direction_of(vector: Array) -> Array:
    return vector / norm(vector)


class Nearest(NamedTuple):
    """The point of a triangle or a prism that is nearest to another, and the part that it lies in."""

    point: Array
    corners: list[Scalar]
    """Which corners span that part: one, the two of an edge, or all."""
    edge: Array
    """The edge, if the part is one, and otherwise zero."""


class Prism:
    """A prism whose top has `corners`, anticlockwise. Each of `edges` leads from one corner to the next.

    `to_neighbour` looks up the way from an edge's start to the far corner of the triangle on its other side.
    """

    def __init__(self, corners: Array, edges: Array, to_neighbour: Callable[[int], Array]) -> None:
        self.corners, self.edges, self.to_neighbour = corners, edges, to_neighbour
        self.normal = direction_of(cross(edges[0], edges[1]))
        self.outward = array([cross(edge, self.normal) / norm(edge) for edge in edges])
        """The direction out of the top across each edge, in its plane."""
        self.walls = array([direction_of(cross(edge, UP)) for edge in edges])

    def height(self, point: Array) -> Scalar:
        return (point - self.corners[0]) @ self.normal

    def beyond(self, edge: int, point: Array) -> Scalar:
        return (point - self.corners[edge]) @ self.outward[edge]

    def covers(self, point: Array) -> Scalar:
        """Returns whether a point lies in the top, when seen along its normal."""
        return all_of(self.beyond(edge, point) <= ON_EDGE for edge in range(3))

    def nearest_on_top(self, point: Array) -> Nearest:
        on_plane = point - self.normal * self.height(point)
        return _nearest(self.corners, self.edges, self.outward, point, on_plane)

    def nearest_at_side(self, point: Array) -> Nearest:
        """Returns the nearest point at the same level, as if the walls had no upper end."""
        corners, edges = self.corners * (1 - UP) + UP * point[2], self.edges * (1 - UP)
        return _nearest(corners, edges, self.walls, point, point)


def _nearest(corners: Array, edges: Array, outward: Array, point: Array, on_plane: Array) -> Nearest:
    """Finds a triangle's nearest part by the region that the point is in. Comparing distances would lose digits."""
    shares = [(point - corner) @ edge / (edge @ edge) for corner, edge in zip(corners, edges, strict=True)]
    nearest = Nearest(on_plane, [True] * 3, zeros(3))
    for index, share in enumerate(shares):
        beside = (share > 0) & (share < 1) & ((point - corners[index]) @ outward[index] > 0)
        ends = [corner != (index + 2) % 3 for corner in range(3)]
        nearest = choose(beside, Nearest(corners[index] + edges[index] * share, ends, edges[index]), nearest)
    for index, share in enumerate(shares):
        only = Nearest(corners[index], [corner == index for corner in range(3)], zeros(3))
        nearest = choose((share <= 0) & (shares[index - 1] >= 1), only, nearest)
    return nearest


class Overlap(NamedTuple):
    """The shortest move that parts a geom from a prism, each grown by half of the margin."""

    depth: Scalar
    normal: Array
    point: Array
    """The deepest point of the prism. That of the geom is `depth` behind it."""
    corners: list[Scalar]
    """Which corners of the top span the part that touches. None do if it is a wall or an upright edge."""
    faces: list[Scalar]
    """For a box, the axes of those faces that hold the part that touches."""
    vague: Scalar
    """Whether the point is in doubt, because the parts that touch are parallel."""

    @property
    def on_face(self) -> Scalar:
        return all_of(self.corners)

    @property
    def edges(self) -> list[Scalar]:
        """Which edges of the top touch, or else meet in the corner that does."""
        held = self.corners
        whole = [held[edge] & held[edge - 2] for edge in range(3)]
        return [
            where(any_of(whole), whole[edge], held[edge] | held[edge - 2]) & negate(self.on_face) for edge in range(3)
        ]
