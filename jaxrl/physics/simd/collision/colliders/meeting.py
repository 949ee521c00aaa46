"""What a collider is given, and how it reports contacts."""

from collections.abc import Callable
from typing import NamedTuple

from jaxrl.compiler.lanes import Array, Scalar


class Geom(NamedTuple):
    """A geom's position [3], its axes as the columns of a matrix [3, 3], and its size [3]."""

    pos: Array
    axes: Array
    size: Array
    box: Array
    """The centre and the half sizes [2, 3] of a box around it, along its own axes."""
    data: Scalar
    """The index of its mesh or height field."""


class Meeting(NamedTuple):
    """Two geoms, in the order of their types, whose bounding spheres are near in some lane."""

    first: Geom
    second: Geom
    margin: Scalar
    """The distance below which a contact counts."""
    near: Scalar
    found: Callable[..., None]
    """Takes a contact as (mask, dist, pos, normal, tangent=None), and keeps it where dist is below the margin too.

    The unit normal points from the first geom to the second. A tangent must be a unit vector across it, and without
    one MuJoCo's default is taken. A lane's contacts keep the order in which they are found.
    """
    in_c: Callable[[Scalar], None]
    """Takes a mask of the lanes for which C MuJoCo's own collider is to find this pair's contacts."""


Collider = Callable[[Meeting], None]
