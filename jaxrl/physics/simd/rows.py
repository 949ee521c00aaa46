"""Scalar constraints, and how soft MuJoCo makes them."""

import dataclasses
import functools
import math

from jaxrl.compiler.lanes import Array, Scalar, clip, is_known, maximum, minimum, where
from jaxrl.physics.simd.algebra import TINY
from jaxrl.physics.simd.kinematics import Sparse
from jaxrl.physics.simd.parameters import Parameters

_IMPEDANCES = (1e-4, 0.9999)


@dataclasses.dataclass
class Row:
    """A constraint that pushes with `stiffness × (target − jacobian · qacc)`, held between `least` and `most`."""

    m: Parameters
    jacobian: Sparse
    qvel: Array
    solref: Array
    solimp: Array
    invweight: Scalar
    """MuJoCo's estimate of the acceleration for a unit force."""
    error: Scalar = 0.0
    """The position less the margin. It is negative beyond a limit, and zero for friction."""
    least: Scalar = -math.inf
    most: Scalar = math.inf
    active: Scalar = True
    depth: Scalar = None
    """What sets the impedance, if not `error`. The rows of a connect or a weld share the length of all their errors."""
    drift: Scalar = 0.0
    """The acceleration that the row has when qacc is zero, where MuJoCo allows for that."""

    @functools.cached_property
    def impedance(self) -> Scalar:
        return impedance(self.solimp, self.error if self.depth is None else self.depth)

    @functools.cached_property
    def stiffness(self) -> Scalar:
        """MuJoCo's `efc_D`."""
        return where(self.active, stiffness(self.impedance, self.invweight), 0.0)

    @functools.cached_property
    def target(self) -> Scalar:
        """MuJoCo's `efc_aref`."""
        spring, damper = spring_and_damper(self.m, self.solref, self.solimp)
        return -damper * self.times(self.qvel) - spring * self.impedance * self.error - self.drift

    def times(self, rates: Array) -> Scalar:
        return sum(entry * rates[dof] for dof, entry in self.jacobian.items())

    def force(self, qacc: Array) -> Scalar:
        return clip(self.stiffness * (self.target - self.times(qacc)), self.least, self.most)


def impedance(solimp: Array, depth: Scalar) -> Scalar:
    """Returns how fully a constraint acts, between 0 and 1, by MuJoCo's sigmoid of the depth."""
    first, last, middle = (clip(solimp[index], *_IMPEDANCES) for index in (0, 1, 3))
    width, power = solimp[2], maximum(solimp[4], 1.0)
    share = minimum(abs(depth) * (1 / maximum(width, TINY)), 1.0)
    below = share <= middle
    part, scale = where(below, share, 1 - share), where(below, middle ** (1 - power), (1 - middle) ** (1 - power))
    if not is_known(power):
        part = where(part > 0, part, 0.0)
    curve = scale * part**power
    return where(width <= TINY, (first + last) / 2, first + where(below, curve, 1 - curve) * (last - first))


def stiffness(impedance: Scalar, invweight: Scalar) -> Scalar:
    return impedance / maximum((1 - impedance) * invweight, TINY * impedance)


def spring_and_damper(m: Parameters, solref: Array, solimp: Array) -> tuple[Scalar, Scalar]:
    """Returns the factors of the target acceleration: on the impedance times the error, and on the velocity."""
    last, time, ratio = clip(solimp[1], *_IMPEDANCES), solref[0], solref[1]
    if not m.disabled("REFSAFE"):
        time = maximum(time, 2 * m.opt.timestep)
    spring = where(solref[0] > 0, 1 / maximum((last * time * ratio) ** 2, TINY), -solref[0] / last**2)
    return spring, where(solref[1] > 0, 2 / maximum(last * time, TINY), -solref[1] / last)
