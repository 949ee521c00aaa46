"""Finds how far along a Newton step the cost is least."""

from collections.abc import Callable, Iterator
from typing import Any

from jaxrl.compiler.control import count, leave_unless, when
from jaxrl.compiler.lanes import Array, Scalar, negate, where
from jaxrl.compiler.memory import Variable
from jaxrl.physics.simd.solver import laws

_SEARCHES = 30

Each = Callable[[], Iterator[tuple[Any, laws.Law]]]
"""Loops over all constraints, and gives each one's record and law."""


def step(each: Each, going: Scalar, is_due: Scalar, may_jump: Scalar) -> Scalar:
    """Returns the share of the step at which the cost is least, or the whole step if no search `is_due`.

    The solve balances the inertia against the linearised forces, each constraint's `pull`. So the cost's slope
    along the step is (pull − force) · change, summed over the constraints, and needs no mass matrix.

    Rounding can leave a lane with a step that leads nowhere. If it `may_jump`, it then takes the whole of it.
    """
    first, last, steepness = Variable(0.0), Variable(0.0), Variable(0.0)
    with when(is_due):
        for constraint, law in each():
            old, change = constraint.old, constraint.new - constraint.old
            first.value += constraint.pull @ change
            last.value += _pull(constraint, law) @ change
            steepness.value += (law.force(old) - constraint.pull) @ change
    start, rise, at_start = first.value, last.value - first.value, abs(steepness.value)
    step, low, high, searching = Variable(1.0), Variable(0.0), Variable(1.0), Variable(going & is_due)
    for _ in count(_SEARCHES):
        leave_unless(searching.value)
        share = step.value
        slope, curvature = Variable(start + rise * share), Variable(rise)
        for constraint, law in each():
            change = constraint.new - constraint.old
            residual = constraint.old + change * share
            slope.value -= law.force(residual) @ change
            curvature.value += change @ law.resisting(residual, change)
        falls = slope.value < 0
        low.value, high.value = where(falls, share, low.value), where(falls, high.value, share)
        newton = share - slope.value / curvature.value
        # Short of the minimum the cost is sure to have fallen. Beyond it, a gentle slope may add up to a rise.
        is_level = abs(slope.value) <= at_start * where(falls, 0.02, 1e-4)
        searching.value &= negate(is_level) & (low.value < high.value) & (abs(newton - share) > 1e-6 * share)
        inside = (newton > low.value) & (newton < high.value)
        between = where(low.value > 0, (low.value + high.value) / 2, high.value / 8)
        step.value = where(searching.value, where(inside, newton, between), share)
    share = where(going, where(may_jump & (step.value < 1e-3), 1.0, step.value), 0.0)
    for constraint, law in each():
        pull, before = _pull(constraint, law), constraint.pull
        constraint.pull = where(is_due, before + (pull - before) * share, pull)
    return share


def _pull(constraint: Any, law: laws.Law) -> Array:
    """Returns the force at the `new` residual, as the linearisation at the `old` one has it."""
    old = constraint.old
    return law.linearised(old)[1] - law.resisting(old, constraint.new)
