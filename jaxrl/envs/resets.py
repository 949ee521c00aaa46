"""Starts new episodes in those envs of a batch whose episode has ended.

Under `vmap` a branch runs for every env, and a reset may cost as much as hundreds of steps. So the envs that ended are
gathered, and reset a few at a time in a loop. Only a reset that costs less than that is computed for every env. Either
way each reset gets its own env's key, so the choice changes no episode.
"""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from jaxrl.compiler import defaults_to_cpu, fusion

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
    work, on_cpu = _work(reset), defaults_to_cpu()
    is_slow |= on_cpu and "ffi_call" in work
    saved = size * (work.total() - _work_to_move(reset))
    if not is_slow and saved < (_WORK_OF_THE_LOOP if on_cpu else _WORK_OF_THE_LOOP_ON_AN_ACCELERATOR):
        return 0
    least = LANES if is_slow or not on_cpu else min(LANES, 1 + _WORK_OF_A_ROUND // work.total())
    return min(size, max(least, size // MOST_ROUNDS))


def most_in_turn(reset: Any, is_slow: bool) -> int:
    """Returns the most members of a population that take turns, so that each pays only for its own resets.

    A turn still moves every member's rows, so more members than this reset side by side whenever one of them must.
    """
    work = max(_work(reset).total(), _WORK_OF_A_ROUND * is_slow)
    return work // _work_to_move(reset) if defaults_to_cpu() and work >= _WORK_OF_A_ROUND else 0


def where_ended(
    next_episode: Callable[..., Any], count: int, members: int, shared: Any, keys: Any, ended: jax.Array, going: Any
) -> Any:
    """Returns `going`, the states and observations of a batch, with those of a new episode where one has `ended`.

    `next_episode` takes what is `shared`, a key and a state. `count` is from `at_once`, `members` from `most_in_turn`.
    """
    size, rounds = len(ended), (ended.sum() + count - 1) // count
    (rows,) = jnp.nonzero(ended, size=size + -size % count, fill_value=size)
    first, end = _schedule(members, rounds)

    def one_round(index: jax.Array, values: Any) -> Any:
        chosen = jax.lax.dynamic_slice_in_dim(rows, (index - first) * count, count)
        given = shared, *jax.tree.map(lambda leaf: leaf.at[chosen].get(mode="clip"), (keys, values[0]))
        if members > 1:
            is_turn = (first <= index) & (index < first + rounds)
            given = jax.tree.map(functools.partial(_of_member_in_turn, members, is_turn), given)
            chosen = jnp.where(is_turn, chosen, size)
        with fusion.rows(count):
            fresh = jax.vmap(next_episode, (None, 0, 0))(*given)
        return jax.tree.map(lambda old, new: old.at[chosen].set(new, mode="drop"), values, fresh)

    return jax.lax.fori_loop(0, end, one_round, going)


def _schedule(members: int, rounds: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns a member's first round, and the loop's end. With one end for all, `vmap` selects among no states."""
    schedule = jax.custom_batching.custom_vmap(lambda rounds: (jnp.zeros_like(rounds), rounds))

    @schedule.def_vmap
    def over_members(size: int, _: Any, rounds: jax.Array) -> Any:
        if size > members:
            return _schedule(0, rounds.max()), (False, False)
        return (jnp.cumsum(rounds) - rounds, _schedule(0, rounds.sum())[1]), (True, False)

    first, end = schedule(rounds)
    return first, end


def _of_member_in_turn(members: int, is_turn: jax.Array, leaf: Any) -> Any:
    """Returns the array. Where members take turns, all get that of one, so `vmap` computes its resets only once."""
    pick = jax.custom_batching.custom_vmap(lambda _, leaf: leaf)

    @pick.def_vmap
    def over_members(size: int, batched: Any, is_turn: jax.Array, leaf: jax.Array) -> tuple[jax.Array, bool]:
        return (leaf[is_turn.argmax()], False) if size <= members and all(batched) else (leaf, batched[1])

    return pick(is_turn, leaf) if isinstance(leaf, jax.core.Tracer) else leaf


def _work_to_move(reset: Any) -> int:
    return _WORK_TO_MOVE * max(sum(int(atom.aval.size) for atom in reset.outvars), 1)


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
