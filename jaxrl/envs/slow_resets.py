"""Resets only the envs whose episode has ended, for an env with `_resets_slowly`.

Under `vmap` a branch runs for every env, and a reset may cost as much as 200 steps. So this has its own rule for it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_LEAST = 16
"""The envs in one vector of the widest CPU. Fewer would take as long to reset."""
_MOST_ROUNDS = 16


def where_ended(next_episode: Callable[..., Any], key: jax.Array, ended: jax.Array, state: Any, obs: Any) -> Any:
    """Returns `next_episode(key, state)` if the episode has `ended`, and else the state and observation as they are."""

    @jax.custom_batching.custom_vmap
    def restart(key: jax.Array, ended: jax.Array, going: Any) -> Any:
        return jax.lax.cond(ended, lambda: next_episode(key, going[0]), lambda: going)

    @restart.def_vmap
    def restart_some(size: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        def with_axis(has_axis: bool, leaf: jax.Array) -> jax.Array:
            return leaf if has_axis else jnp.broadcast_to(leaf, (size, *leaf.shape))

        keys, ended, going = jax.tree.map(with_axis, tuple(batched), arguments)
        at_once = min(size, max(_LEAST, size // _MOST_ROUNDS))

        def one_round(carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
            waiting, values = carry
            (chosen,) = jnp.nonzero(waiting, size=at_once, fill_value=size)
            rows = jnp.minimum(chosen, size - 1)
            fresh = jax.vmap(next_episode)(*jax.tree.map(lambda leaf: leaf[rows], (keys, values[0])))
            values = jax.tree.map(lambda old, new: old.at[chosen].set(new, mode="drop"), values, fresh)
            return waiting.at[chosen].set(False, mode="drop"), values

        values = jax.lax.while_loop(lambda carry: carry[0].any(), one_round, (ended, going))[1]
        return values, jax.tree.map(lambda _: True, values)

    return restart(key, ended, (state, obs))
