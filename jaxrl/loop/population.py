"""Trains many members side by side under `vmap`, and holds still those that have diverged."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.algorithms.base import Metrics
from jaxrl.algorithms.parts import roles
from jaxrl.loop.state import TrainState
from jaxrl.loop.step import fused_step, repeat


def stack(members: Sequence[Any]) -> Any:
    """Joins the members' pytrees into one whose arrays have the member axis first."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)


def with_copies(state: TrainState, sources: jax.Array) -> TrainState:
    """Gives each member the agent of the member at its entry of `sources`: its networks, optimisers and replay buffer.

    A copy keeps its own envs and random stream, so the episodes in its new buffer are cut short.
    """
    taken = jax.tree.map(lambda leaf: leaf[sources], state.agent)
    cut = jax.vmap(lambda algo, agent: algo.state_after_restart(agent))(state.algo, taken)
    is_copy = sources != jnp.arange(len(sources))
    pick = jax.vmap(lambda is_copy, new, old: jax.lax.select(is_copy, new, old))
    return state.replace(agent=jax.tree.map(lambda new, old: pick(is_copy, new, old), cut, taken))


def chunk(state: TrainState, frozen: jax.Array, count: jax.Array) -> tuple[TrainState, Metrics]:
    """Runs `count` iterations of each member. Every leaf of the state and the metrics has the member axis first.

    A member that is `frozen`, or diverges on the way, keeps its last finite policy, so that its envs get no NaN to act
    on. The rest of its state is left to spoil: a select over a replay buffer would copy it at every step.
    """
    leaves, structure = jax.tree.flatten(state)
    axes = [None if shared else 0 for shared in roles.marks(state, "counter")]

    def one(carry: tuple[list[jax.Array], jax.Array]) -> tuple[tuple[list[jax.Array], jax.Array], Metrics]:
        before = jax.tree.unflatten(structure, carry[0])
        after, metrics = fused_step(before)
        frozen = carry[1] | metrics["diverged"]
        policy = jax.tree.map(lambda old, new: jnp.where(frozen, old, new), before.agent.policy, after.agent.policy)
        return (jax.tree.leaves(after.replace(agent=after.agent.replace(policy=policy))), frozen), metrics

    start = [leaf[0] if axis is None else leaf for leaf, axis in zip(leaves, axes, strict=True)]
    (leaves, _), metrics = repeat(jax.vmap(one, ((axes, 0),), ((axes, 0), 0)), (start, frozen), count)
    leaves = [jnp.full(len(frozen), leaf) if axis is None else leaf for leaf, axis in zip(leaves, axes, strict=True)]
    return jax.tree.unflatten(structure, leaves), jax.tree.map(lambda log: log.swapaxes(0, 1), metrics)
