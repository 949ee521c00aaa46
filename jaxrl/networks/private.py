"""Holds all that we read from flax that is not public. If flax changes it, this fails at once, and never in silence."""

from flax.linen.module import _global_interceptor_stack


def interceptor_count() -> int:
    """Returns how many `nn.intercept_methods` are open."""
    return len(_global_interceptor_stack)
