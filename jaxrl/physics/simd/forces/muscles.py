"""MuJoCo's muscle: its active and passive force, and how its activation follows the control."""

from jaxrl.compiler.lanes import Array, Scalar, clip, maximum, where
from jaxrl.physics.simd.algebra import TINY


class Muscle:
    """A muscle at some length. `parameters` is its `gainprm` or `biasprm`. Forces are negative, since it pulls."""

    def __init__(self, parameters: Array, lengthrange: Array, acc0: Scalar, length: Scalar) -> None:
        low, high, force, scale, self._shortest, self._longest, speed, self._passive, self._eccentric = parameters[:9]
        rest = (lengthrange[1] - lengthrange[0]) * _inverse(high - low)
        self._peak = where(force < 0, scale * _inverse(acc0), force)
        self._length = low + (length - lengthrange[0]) * _inverse(rest)
        self._per_speed = _inverse(rest * speed)

    def gain(self, velocity: Scalar) -> tuple[Scalar, Scalar]:
        """Returns the force at full activation, and its derivative by the velocity."""
        speed, extra = velocity * self._per_speed, self._eccentric - 1
        shortening, to_go = maximum(speed + 1, 0.0), maximum(extra - speed, 0.0)
        factor = where(speed <= 0, shortening * shortening, self._eccentric - to_go * to_go * _inverse(extra))
        slope = 2 * where(speed <= 0, shortening, to_go * _inverse(extra)) * self._per_speed
        isometric = -self._peak * self._bump()
        return isometric * factor, isometric * slope

    def bias(self) -> Scalar:
        """Returns the passive force, which grows with the square of the stretch and then in a line."""
        stretch = maximum(self._length - 1, 0.0) * _inverse((self._longest - 1) / 2)
        return -self._peak * self._passive * where(stretch <= 1, 0.5 * stretch * stretch, stretch - 0.5)

    def _bump(self) -> Scalar:
        """Returns the share of the peak force at this length: four parabolas, from the shortest to the longest."""
        widths = _inverse((1 - self._shortest) / 2), _inverse((self._longest - 1) / 2)
        off = abs(self._length - 1) * where(self._length <= 1, *widths)
        share = where(off <= 1, 1 - 0.5 * off * off, 0.5 * (2 - off) * (2 - off))
        return where((self._length < self._shortest) | (self._length > self._longest), 0.0, share)


def activation_rate(dynprm: Array, ctrl: Scalar, act: Scalar) -> Scalar:
    slowing, excess = 0.5 + 1.5 * clip(act, 0.0, 1.0), clip(ctrl, 0.0, 1.0) - act
    rising, falling, width = dynprm[0] * slowing, dynprm[1] / slowing, dynprm[2]
    x = clip(excess * _inverse(width) + 0.5, 0.0, 1.0)
    smooth = falling + (rising - falling) * (x * x * x * (10 + x * (6 * x - 15)))
    return excess / maximum(where(width < TINY, where(excess > 0, rising, falling), smooth), TINY)


def _inverse(x: Scalar) -> Scalar:
    return 1 / maximum(x, TINY)
