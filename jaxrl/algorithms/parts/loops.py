"""Loops that leave out the work which turns out not to be needed."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")
Metrics = dict[str, jax.Array]


def once_if(wanted: jax.Array, change: Callable[..., Any], value: Any, *given: Any) -> Any:
    """Returns `change(value, *given)` if it is wanted. Under `vmap` a `cond` would always pay for it, and a loop not.

    Pass as `given` what `change` does much work on. XLA may move the work on anything else out of the loop.
    """

    def changed(carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        arguments = carry[1], *given
        return jnp.array(False), change(*(jax.lax.optimization_barrier(arguments) if given else arguments))

    return jax.lax.while_loop(lambda carry: carry[0], changed, (wanted, value))[1]


def learn_until(
    stops: Callable[[Metrics], jax.Array], learn: Callable[[T, Any], tuple[T, Metrics]], start: T, inputs: Any
) -> tuple[T, Metrics, jax.Array]:
    """Runs `learn(state, row)` on each row of `inputs`, as `jax.lax.scan` does, until `stops(metrics)` is true.

    The step that stops the loop is undone. Returns the state, the mean metrics of all the steps with that one, and the
    number of steps that were kept.

    >>> def add(total, x):
    ...     return total + x, {"x": x}
    >>> total, means, kept = parts.learn_until(lambda found: found["x"] > 2, add, jnp.float32(0), jnp.arange(1.0, 9.0))
    >>> total.item(), means["x"].item(), kept.item()
    (3.0, 2.0, 2)
    """

    @jax.jit  # This lets one trace serve both for the metrics' shapes and for the loop.
    def learn_row(state: T, index: jax.Array) -> tuple[T, Metrics]:
        return learn(state, jax.tree.map(lambda rows: rows[index], inputs))

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, sums, index, _ = carry
        learned, metrics = learn_row(state, index)
        stopped = jnp.reshape(stops(metrics), ())
        state = jax.tree.map(lambda old, new: jnp.where(stopped, old, new), state, learned)
        return state, jax.tree.map(jnp.add, sums, metrics), index + 1, stopped

    rows, zero = len(jax.tree.leaves(inputs)[0]), jnp.int32(0)
    sums = jax.tree.map(lambda one: jnp.zeros(one.shape, jnp.float32), shapes_of(learn_row, start, zero)[1])
    state, sums, steps, stopped = jax.lax.while_loop(
        lambda carry: (carry[2] < rows) & ~carry[3], step, (start, sums, zero, jnp.array(False))
    )
    return state, jax.tree.map(lambda total: total / steps, sums), steps - stopped


def shapes_of(jitted: Any, *arguments: Any) -> Any:
    """Returns the shapes of a call's results. Without `jit` it is really made, so a breakpoint meets no tracers."""
    return (jitted if jax.config.jax_disable_jit else jitted.eval_shape)(*arguments)  # type: ignore[attr-defined]
