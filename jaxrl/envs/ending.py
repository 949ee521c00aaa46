"""Passes the end of an episode to the env whose state it is, also where that lies within a wrapper's state."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state

_ENDED: contextvars.ContextVar[tuple[Any, Any] | None] = contextvars.ContextVar("ended", default=None)


class KnowsItsEnd:
    """A state with the flag `ended`. Its env spares itself the reset in `_next_episode` where that is false."""


def declared(state: Any) -> Any:
    """Returns any env's state with each such flag set, for an episode that something outside the env has ended."""

    def knows(part: Any) -> bool:
        return isinstance(part, KnowsItsEnd)

    def ended(part: Any) -> Any:
        return part.replace(ended=jnp.ones_like(part.ended)) if knows(part) else part

    return jax.tree.map(ended, state, is_leaf=knows)


@contextlib.contextmanager
def after(state: Any) -> Iterator[None]:
    """Spans a reset that follows an episode which ended in `state`."""
    token = _ENDED.set((state, get_opaque_trace_state()))
    try:
        yield
    finally:
        _ENDED.reset(token)


def last(kind: type) -> Any:
    """Returns the one part of this type in that state, if there is just one.

    A reset under a transformation of the wrapper's own gets None, since `jit` would keep the state for later calls.
    """
    state, trace = _ENDED.get() or (None, None)
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kind))
    found = [part for part in parts if isinstance(part, kind)]
    return found[0] if len(found) == 1 and trace == get_opaque_trace_state() else None
