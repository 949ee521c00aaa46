"""The friction, softness and margin of a contact, from an explicit pair or from mixing two geoms' as MuJoCo does."""

from typing import NamedTuple

import mujoco

from jaxrl.compiler.lanes import Array, Scalar, array, maximum, minimum, sqrt, where
from jaxrl.physics.simd import rows
from jaxrl.physics.simd.algebra import TINY
from jaxrl.physics.simd.parameters import Parameters

_LEAST_FRICTION = 1e-5


class Material(NamedTuple):
    margin: Scalar
    gap: Scalar
    adhesion: Scalar
    friction: Array
    """For two tangents, for twisting, and for rolling about two axes."""
    solimp: Array
    spring: Scalar
    damper: Scalar
    friction_damper: Scalar


def of_pair(m: Parameters, pair: int) -> Material:
    solref, own = m.pair_solref[pair], m.pair_solreffriction[pair]
    for_friction = where((own[0] != 0) | (own[1] != 0), own, solref)
    if m.source.opt.cone != mujoco.mjtCone.mjCONE_ELLIPTIC:
        for_friction = solref
    lengths = m.pair_margin[pair], m.pair_gap[pair]
    return _material(
        m, *lengths, m.pair_adhesion[pair], m.pair_friction[pair], m.pair_solimp[pair], solref, for_friction
    )


def of_geoms(m: Parameters, first: int, second: int) -> Material:
    both = [first, second]
    if m.geom_priority[first] != m.geom_priority[second]:
        geom = max(both, key=m.geom_priority.__getitem__)
        friction, solimp, solref = m.geom_friction[geom], m.geom_solimp[geom], m.geom_solref[geom]
        adhesion = m.geom_adhesion[geom]
    else:
        friction, adhesion = _mixed_friction(m, *m.geom_friction[both]), m.geom_adhesion[both].sum()
        solimp, (one, other) = m.geom_solimp[both].sum(axis=0) / 2, m.geom_solref[both]
        solref = where((one[0] > 0) & (other[0] > 0), (one + other) / 2, minimum(one, other))
        if m.source.opt.solmix == mujoco.mjtSolMix.mjSOLMIX_SERIES:
            solimp[:2], solref = _harmonic_mean(*m.geom_solimp[both, :2]), _in_series(one, other)
    lengths = m.geom_margin[both].sum(), m.geom_gap[both].sum()
    return _material(m, *lengths, adhesion, friction[[0, 0, 1, 2, 2]], solimp, solref, solref)


def _material(
    m: Parameters,
    margin: Scalar,
    gap: Scalar,
    adhesion: Scalar,
    friction: Array,
    solimp: Array,
    solref: Array,
    friction_solref: Array,
) -> Material:
    softness = *rows.spring_and_damper(m, solref, solimp), rows.spring_and_damper(m, friction_solref, solimp)[1]
    return Material(margin, gap, adhesion, maximum(friction, _LEAST_FRICTION), solimp, *softness)


def _mixed_friction(m: Parameters, first: Array, second: Array) -> Array:
    if m.source.opt.fricmix == mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC:
        return sqrt(first * second)
    return (minimum if m.source.opt.fricmix == mujoco.mjtFricMix.mjFRICMIX_MIN else maximum)(first, second)


def _harmonic_mean(first: Array, second: Array) -> Array:
    return 2 * first * second / maximum(first + second, TINY)


def _in_series(first: Array, second: Array) -> Array:
    """Returns the solref of two springs in series. The softer one has the larger say in the damping ratio."""
    (k1, b1), (k2, b2) = (
        where(solref[0] > 0, array([1 / maximum(solref.prod() ** 2, TINY), 2 / maximum(solref[0], TINY)]), -solref)
        for solref in (first, second)
    )
    stiffness = _harmonic_mean(k1, k2)
    ratio1, ratio2 = b1 / (2 * sqrt(maximum(k1, TINY))), b2 / (2 * sqrt(maximum(k2, TINY)))
    damping = 2 * sqrt(stiffness) * (k2 * ratio1 + k1 * ratio2) / maximum(k1 + k2, TINY)
    # A surface with no spring gives the contact its own damping.
    damping = where(k1 == 0, where(k2 == 0, _harmonic_mean(b1, b2), b1), where(k2 == 0, b2, damping))
    standard = array([2 / maximum(damping, TINY), damping / (2 * sqrt(maximum(stiffness, TINY)))])
    return where((first[0] > 0) & (second[0] > 0), standard, array([-stiffness, -damping]))
