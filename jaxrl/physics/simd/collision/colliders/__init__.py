"""Finds where two geoms touch. The code for a kind of pair is compiled once, in a loop over the pairs of that kind.

All contacts are C MuJoCo's. The common pairs have closed forms, which leave their rare and degenerate poses to C's own
collider. The other pairs always go to that, unless they can be shown to be apart.
"""

import functools
from collections.abc import Callable
from typing import Any

import mujoco

from jaxrl.compiler.control import when
from jaxrl.compiler.lanes import Scalar, negate
from jaxrl.compiler.tracing import inline
from jaxrl.physics import colliders, support
from jaxrl.physics.simd.collision.colliders import box_box, capsule_box, separation
from jaxrl.physics.simd.collision.colliders.meeting import Collider, Meeting
from jaxrl.physics.simd.collision.colliders.terrain import Terrain


def collider(model: mujoco.MjModel, shapes: tuple[str, str], geoms: list[tuple[int, int]]) -> Collider:
    """Returns the collider for the pairs `geoms`, which all have these shapes, such as ("plane", "box")."""
    if shapes == ("capsule", "capsule"):
        return _capsules
    if shapes == ("capsule", "box"):
        return capsule_box.collide
    if shapes == ("box", "box"):
        return box_box.collide
    if shapes in support.EXACT_PAIRS:
        return functools.partial(_report, getattr(colliders, "_".join(shapes)), True)
    if shapes[1] == "sdf":
        return lambda meeting: meeting.in_c(meeting.near)
    if shapes[0] == "hfield":
        return Terrain(model, shapes[1], geoms)
    if shapes[0] == "plane":
        return separation.from_plane(model, shapes[1], geoms)
    return separation.from_each_other(model, shapes, geoms)


def _capsules(meeting: Meeting) -> None:
    parallel = _inlined(colliders.are_parallel, meeting)
    _report(colliders.capsule_capsule, negate(parallel), meeting)
    with when(meeting.near & parallel):
        _report(colliders.parallel_capsules, parallel, meeting)


def _report(function: colliders.Collider, mask: Scalar, meeting: Meeting) -> None:
    for dist, pos, frame in _inlined(function, meeting):
        meeting.found(mask, dist, pos, frame[0], frame[1])


def _inlined(function: Callable[..., Any], meeting: Meeting) -> Any:
    """Calls one of the JAX functions that the `mjx` back end uses too."""
    return inline(function, colliders.Geom(*meeting.first[:3]), colliders.Geom(*meeting.second[:3]))
