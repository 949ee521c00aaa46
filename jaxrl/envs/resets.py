"""Starts new episodes in those envs of a batch whose episode has ended.

Under `vmap` a branch runs for every env, and a reset may cost as much as hundreds of steps. So the envs that ended are
gathered, and reset a few at a time in a loop. Only a reset that costs less than that is computed for every env. Either
way each reset gets its own env's key, so the choice changes no episode.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from jaxrl.compiler import fusion

LANES = 16
"""The envs in one vector of the widest CPU. A light reset, or our physics, takes as long for fewer."""
MOST_ROUNDS = 64
"""A round takes so many envs that this many rounds reset them all."""

# Work is counted in operations on single numbers.
_WORK_OF_A_DRAW, _WORK_OF_A_HOST_CALL = 50, 10**8
_WORK_TO_MOVE = 8
"""The work to gather one number and scatter it back."""
_WORK_OF_THE_LOOP, _WORK_OF_THE_LOOP_ON_AN_ACCELERATOR = 10_000, 10**8
"""What the loop itself costs. An accelerator is wide, and waits for the host in each round."""
_WORK_OF_A_ROUND = 200_000
"""A round with this much work gains nothing from more envs."""
_ROUNDS_OF_A_WHILE = 10


def at_once(reset: Any, size: int, is_slow: bool) -> int:
    """Returns how many of `size` envs to reset in a round, or 0 to reset them all in every step.

    `reset` is the jaxpr of one reset. One that `is_slow` runs the physics, whose work a jaxpr does not show. On a
    CPU, so does one that calls a kernel.
    """
    device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    on_cpu = getattr(device, "platform", device) == "cpu"
    work, moved = _work(reset), sum(atom.aval.size for atom in reset.outvars)
    is_slow |= on_cpu and "ffi_call" in work
    saved = size * (work.total() - _WORK_TO_MOVE * moved)
    if not is_slow and saved < (_WORK_OF_THE_LOOP if on_cpu else _WORK_OF_THE_LOOP_ON_AN_ACCELERATOR):
        return 0
    least = LANES if is_slow or not on_cpu else min(LANES, 1 + _WORK_OF_A_ROUND // work.total())
    return min(size, max(least, size // MOST_ROUNDS))


def where_ended(next_episode: Callable[..., Any], count: int, keys: jax.Array, ended: jax.Array, going: Any) -> Any:
    """Returns `going`, the states and observations of a batch, with those of a new episode where one has `ended`."""
    size = len(ended)
    (rows,) = jnp.nonzero(ended, size=size + -size % count, fill_value=size)

    def one_round(index: jax.Array, values: Any) -> Any:
        chosen = jax.lax.dynamic_slice_in_dim(rows, index * count, count)
        given = jax.tree.map(lambda leaf: leaf.at[chosen].get(mode="clip"), (keys, values[0]))
        with fusion.rows(count):
            fresh = jax.vmap(next_episode)(*given)
        return jax.tree.map(lambda old, new: old.at[chosen].set(new, mode="drop"), values, fresh)

    return jax.lax.fori_loop(0, _most_of_any_member((ended.sum() + count - 1) // count), one_round, going)


@jax.custom_batching.custom_vmap
def _most_of_any_member(rounds: jax.Array) -> jax.Array:
    """With one count for a whole population, `vmap` need not select among whole states in every round."""
    return rounds


@_most_of_any_member.def_vmap
def _over_members(size: int, batched: Any, rounds: jax.Array) -> tuple[jax.Array, bool]:
    return _most_of_any_member(rounds.max()), False


def _work(jaxpr: Any, times: int = 1) -> Counter[str]:
    """Returns a rough count for each primitive, from the size of its arrays."""
    work = Counter[str]()
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        if bodies := list(jaxprs_in_params(eqn.params)):
            rounds = _ROUNDS_OF_A_WHILE if name == "while" else eqn.params.get("length", 1)
            for body in bodies:
                work.update(_work(body, times * rounds))
        else:
            work[name] += times * _work_of(name, eqn)
    return work


def _work_of(name: str, eqn: Any) -> int:
    if name in ("pure_callback", "io_callback"):
        return _WORK_OF_A_HOST_CALL
    atoms = [*eqn.outvars, *(eqn.invars if name in ("dot_general", "conv_general_dilated") else ())]
    numbers = max((getattr(atom.aval, "size", 0) for atom in atoms), default=0)
    return numbers * (_WORK_OF_A_DRAW if name.startswith("random_") else 1)
