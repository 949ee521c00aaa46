"""Applies `algo.cap_outliers` to the normalisers in any algorithm's state, and counts what they have capped."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.algorithms.parts.normalizers import Moments, RewardScaler
from jaxrl.algorithms.parts.outliers import Fence, RewardCap
from jaxrl.algorithms.policy import Policy


def without_caps(state: Any) -> Any:
    """Returns a first state whose normalisers cap nothing. A policy, which may be another run's, stays as it is."""

    def plain(node: Any) -> Any:
        if isinstance(node, RewardScaler):
            return node.replace(cap=None, largest=None)
        return node.replace(fence=None) if isinstance(node, Moments) else node

    return jax.tree.map(plain, state, is_leaf=lambda node: isinstance(node, Policy | Moments | RewardScaler))


def counted(before: Any, after: Any) -> dict[str, jax.Array]:
    """Returns as metrics how much was capped between two states of an algorithm, if it caps anything."""

    def counts(tree: Any, kind: type) -> list[jax.Array]:
        nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
        return [node.capped for node in nodes if isinstance(node, kind)]  # type: ignore[attr-defined]

    pairs = {
        "capped_obs": [counts(state.policy, Fence) for state in (before, after)],
        "capped_rewards": [counts(state, RewardCap) for state in (before, after)],
    }
    return {name: jnp.sum(jnp.stack(new) - jnp.stack(old)) for name, (old, new) in pairs.items() if new}
