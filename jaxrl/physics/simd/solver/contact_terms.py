"""Turns a contact's place and material into the terms of a constraint, as MuJoCo does."""

from typing import Any

import mujoco
import numpy as np

from jaxrl.compiler.graph import BOOL, INDEX
from jaxrl.compiler.lanes import Array, Scalar, array, is_zero, maximum, sqrt, where, zeros
from jaxrl.compiler.memory import Field, Records
from jaxrl.physics.simd import rows
from jaxrl.physics.simd.algebra import cross, spatial
from jaxrl.physics.simd.parameters import Parameters
from jaxrl.physics.simd.solver import laws


def records(capacity: int, condim: int) -> Records:
    """Makes room for constraints: what `terms` gives, where each came from, and what the solver keeps for it."""
    return Records(
        capacity,
        active=Field(kind=BOOL),
        directions=Field((condim, 6)),
        **dict.fromkeys(("scales", "target"), Field((condim,))),
        **dict.fromkeys(("stiffness", "slope", "adhesion", "invweight"), Field()),
        **dict.fromkeys(("slot", "pair", "number"), Field(kind=INDEX)),
        **dict.fromkeys(("old", "new", "pull"), Field((condim,), changing=True)),
        rank=Field(changing=True),
    )


def terms(m: Parameters, contact: Any, condim: int, origin: Array, velocity: Array) -> dict[str, Any]:
    """Returns the fields of a slot's constraint. `velocity` is that of one link against the other, about `origin`.

    Each of the `directions` is a wrench. They are multiplied by `scales`, so that the contact's law needs no
    coefficients of friction other than the `slope` of a cone.
    """
    depth, adhesion, invweight = contact.dist - contact.margin, contact.adhesion, contact.invweight
    active = contact.present & ((depth < 0) | (adhesion != 0))
    # Beyond the margin only adhesion acts, and with no friction.
    has_friction = True if is_zero(adhesion) else depth < 0
    impedance = rows.impedance(contact.solimp, depth)
    stiffness, friction = rows.stiffness(impedance, invweight), contact.friction[: condim - 1]
    slope = contact.friction[0] / sqrt(m.opt.impratio)
    # Adhesion moves the target too, so that it leaves the depth at rest as it is.
    scales, adhering = array([1.0, *where(has_friction, friction, 0.0)]), adhesion / stiffness
    if condim > 1 and is_elliptic(m):
        scales[0], stiffness = slope, stiffness / slope**2
    elif condim > 1:
        edges = 2 * (condim - 1)
        share = where(has_friction, 1 / (2 * slope**2 * (1 + friction[0] ** 2)), 1 / edges)
        stiffness, adhering = stiffness * share, adhering / (share * edges)
    ways, arm = (np.vstack([frame(contact)] * 2)[:condim] * contact.sign) * scales[:, None], contact.pos - origin
    directions = array(
        [*(spatial(cross(arm, way), way) for way in ways[:3]), *(spatial(way, zeros(3)) for way in ways[3:])]
    )
    target = directions @ velocity * -array([contact.damper] + [contact.friction_damper] * (condim - 1))
    target[0] += scales[0] * (adhering - contact.spring * impedance * depth)
    return {
        "active": active,
        "directions": directions,
        "scales": scales,
        "slope": slope,
        "target": where(active, target, 0.0),
        "stiffness": where(active, stiffness, 0.0),
        "adhesion": where(active, adhesion / scales[0], 0.0),
        # The solver weighs errors by this, and a wheel on a fixed axle has an invweight of zero.
        "invweight": maximum(invweight, 1e-3 / m.source.body_mass.sum()) * scales[0],
    }


def size(m: Parameters, terms: dict[str, Any]) -> Scalar:
    """Returns a sticking contact's stiffness along its normal, plus that along a tangent."""
    normal, *others = terms["scales"]
    along, across = (2 * len(others), 2) if others and not is_elliptic(m) else (1, 1)
    return terms["stiffness"] * (along * normal**2 + across * sum(scale**2 for scale in others[:1]))


def law(m: Parameters, constraint: Any, condim: int) -> laws.Law:
    if condim > 1 and is_elliptic(m):
        return laws.Cone(constraint.stiffness, constraint.slope)
    return laws.Pyramid(constraint.stiffness)


def is_elliptic(m: Parameters) -> bool:
    return bool(m.source.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC)


def frame(contact: Any) -> Array:
    """Returns a slot's normal and two tangents, as rows."""
    normal, tangent = contact.normal, contact.tangent
    return array([normal, tangent, cross(normal, tangent)])
