"""What C MuJoCo makes of a contact with a prism's edge, corner or wall, which its neighbours may hide.

A contact stays if it is one with the outside of the ground, as on a ridge. Any other is moved onto the prism's top if
some point of the geom suits that, and is otherwise dropped.
"""

from jaxrl.compiler.control import when
from jaxrl.compiler.lanes import Array, Scalar, minimum, negate, sqrt, where
from jaxrl.compiler.memory import Variable
from jaxrl.physics.simd.algebra import norm
from jaxrl.physics.simd.collision.colliders.choices import any_of, choose, pick
from jaxrl.physics.simd.collision.colliders.terrain.prisms import ON_EDGE, Overlap, Prism, direction_of
from jaxrl.physics.simd.collision.colliders.terrain.solids import Solid

_SAME_DIRECTION, _LEANS, _SIDEWAYS = 0.99999, 1e-5, 1e-3
"""C's cosines for two normals to be the same, for one to lean over an edge, and for one not to point out of the top."""
_DEEPER = 7
"""How many times deeper a contact may become by being moved."""
_TILT = 0.25


def resolve(prism: Prism, solid: Solid, overlap: Overlap, mask: Scalar) -> tuple[Overlap, Scalar, Scalar]:
    """Returns the overlap that counts, the mask of the lanes that have one, and that of the lanes whose was hidden."""
    tilt = overlap.normal - prism.normal  # A cosine this near to 1 would have too few digits left.
    askew = mask & negate(overlap.on_face) & (tilt @ tilt > 2 - 2 * _SAME_DIRECTION)
    was_hidden, was_moved, new_point = Variable(False), Variable(False), Variable(overlap.point)
    with when(askew):
        is_hidden, is_level = _hidden(prism, overlap)
        was_hidden.value = is_hidden = is_hidden & askew
        with when(is_hidden):
            suits, new_point.value = _point_over_top(prism, solid, overlap, is_hidden, is_level)
            was_moved.value = is_hidden & suits
    hidden, moved, point = was_hidden.value, was_moved.value, new_point.value
    depth = solid.margin * 0.5 - prism.height(point)
    on_top = Overlap(depth, prism.normal, point + prism.normal * depth, [True] * 3, [True] * 3, False)
    return choose(moved, on_top, overlap), mask & (moved | negate(hidden)), hidden


def _hidden(prism: Prism, overlap: Overlap) -> tuple[Scalar, Scalar]:
    """Returns whether a contact points into a neighbour, and whether that one's top is in the same plane."""
    rise, leaning, covered, level = overlap.normal @ prism.normal, [], [], []
    for edge, involved in enumerate(overlap.edges):
        way, lean = prism.to_neighbour(edge), overlap.normal @ prism.outward[edge]
        out, up = way @ prism.outward[edge], way @ prism.normal
        length = sqrt(out * out + up * up)
        leans, ridge = involved & (lean > _LEANS), up < -_LEANS * length
        leaning.append(leans)
        covered.append(leans & (negate(ridge) | (lean * out + rise * up > _LEANS * length)))
        level.append(leans & negate(ridge) & (abs(up) < (1 - _SAME_DIRECTION**2) ** 0.5 * length))
    sideways = rise <= _SIDEWAYS
    return sideways | negate(any_of(leaning)) | any_of(covered), any_of(level) & negate(sideways)


def _point_over_top(prism: Prism, solid: Solid, overlap: Overlap, mask: Scalar, level: Scalar) -> tuple[Scalar, Array]:
    """Returns whether the geom has a point for a contact with the top, and the first of those that C tries."""
    normal, slack = prism.normal, solid.margin + ON_EDGE

    def depth(point: Array) -> Scalar:
        return solid.margin * 0.5 - prism.height(point)

    lowest, deepest = solid.support(-normal), overlap.point - overlap.normal * overlap.depth
    centre_height = prism.height(lowest * 0.0)
    buried = centre_height + solid.reach(normal) - solid.margin * 0.5 < -ON_EDGE
    reaches, limit = negate(buried) & (depth(lowest) > 0), _DEEPER * overlap.depth + slack
    use_lowest = reaches & prism.covers(lowest) & ((lowest - overlap.point) @ overlap.normal <= slack)
    may_shift = reaches & negate(level) & (depth(lowest) <= limit)
    use_deepest = may_shift & prism.covers(deepest) & (deepest @ normal <= slack) & (depth(deepest) > 0)

    middle = prism.corners.sum(axis=0) / 3
    middle_depth, try_middle = Variable(0.0), mask & may_shift & negate(use_lowest | prism.covers(deepest))
    with when(try_middle):
        # The geom's underside is taken to be straight from its lowest point to one that is farther toward the middle.
        toward = middle - lowest - normal * ((middle - lowest) @ normal)
        way = solid.support(direction_of(direction_of(toward) * _TILT - normal)) - lowest
        advance = way @ direction_of(toward)
        point = lowest + way * minimum(norm(toward) / advance, 1.0)
        fits = (advance > 0) & (norm(toward) <= advance + ON_EDGE) & (point @ normal <= slack) & (depth(point) <= limit)
        middle_depth.value = where(try_middle & fits, depth(point), 0.0)
    use_middle, under_middle = middle_depth.value > 0, middle + normal * (solid.margin * 0.5 - middle_depth.value)

    sunk = where(level, buried, centre_height <= slack) & prism.covers(lowest * 0.0) & (depth(lowest) > 0)
    options = [use_lowest, use_deepest, use_middle, sunk]
    return any_of(options), pick(options, [lowest, deepest, under_middle, lowest])
