"""Declares fields of a training state with marks, which tell the trainer how to map, split and inherit them."""

import dataclasses
from typing import Any

import jax
from flax import struct


def counter_field() -> Any:
    """Declares a count that follows from the iteration alone, so that a population keeps one for all its members.

    A loop or a `cond` on a count that each member has for itself would run every branch under `vmap`.

    >>> class Schedule(struct.PyTreeNode):
    ...     iterations: jax.Array = parts.counter_field()
    """
    return struct.field(metadata={"counter": True})


def per_env_field(axis: int) -> Any:
    """Declares arrays that have an entry for each env along `axis`. Devices that split the envs split them there.

    >>> class Traces(struct.PyTreeNode):
    ...     eligibility: jax.Array = parts.per_env_field(axis=0)
    """
    return struct.field(metadata={"env_axis": axis})


def learned_field() -> Any:
    """Declares weights or statistics outside the policy, such as a critic's, that `init_from` should take over.

    >>> class Learner(struct.PyTreeNode):
    ...     critic: dict = parts.learned_field()
    """
    return struct.field(metadata={"learned": True})


def marks(tree: Any, role: str) -> list[Any]:
    """Returns for each leaf the mark of `role` on the outermost field that holds it and has one, or else None."""
    found: list[Any] = []
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, struct.PyTreeNode)):
        if not isinstance(node, struct.PyTreeNode):
            found.append(None)
            continue
        for field in dataclasses.fields(node):  # type: ignore[arg-type]
            if field.metadata.get("pytree_node", True):
                inner = marks(getattr(node, field.name), role)
                found += [field.metadata.get(role, mark) for mark in inner]
    return found
