"""What the colliders need to know about the numbers that they compute with."""

from jaxrl.compiler.lanes import GRAPH, Scalar, elementwise, is_zero


def rounding() -> float:
    """Returns the share of a length by which rounding may have changed it, in the kernel that is being built."""
    return 1e-15 if GRAPH.get().double else 1.5e-7


@elementwise
def ratio(numerator: Scalar, divisor: Scalar) -> Scalar:
    """Divides, for a result that is not used where the divisor is zero. With sliders, that is known when compiling."""
    return 0.0 if is_zero(divisor) else numerator / divisor
