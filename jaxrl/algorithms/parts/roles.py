"""Marks on the fields of a training state, which tell the driver how to batch, shard and inherit them."""

import dataclasses
from typing import Any

import jax
from flax import struct


def counter() -> Any:
    """A count that follows from the iteration alone, so a population keeps one for all its members.

    A loop or a `cond` on a count for each member would run every branch, and select over all that they carry.
    """
    return struct.field(metadata={"counter": True})


def per_env(axis: int) -> Any:
    """Arrays with an entry for each env along `axis`. Devices that share a member's envs split them there."""
    return struct.field(metadata={"env_axis": axis})


def learned() -> Any:
    """Weights or statistics beside the policy's, which `init_from` takes over."""
    return struct.field(metadata={"learned": True})


def marks(tree: Any, role: str) -> list[Any]:
    """For each leaf, the mark of `role` on the field that holds it, or None."""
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
