"""What an algorithm needs when one member's envs are split over devices. On one device each function does nothing."""

from typing import TypeVar

import jax
from jax.flatten_util import ravel_pytree

T = TypeVar("T")

AXIS = "jaxrl_envs"
"""The mesh axis that the envs are split along. Its name keeps it apart from the axes of a user's own `pmap`."""


def count() -> int:
    """How many devices share the envs, and with them each batch."""
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)


def mean(tree: T) -> T:
    """The mean over the devices, in one exchange."""
    if count() == 1:
        return tree
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.lax.pmean(flat, AXIS))


def total(tree: T) -> T:
    return tree if count() == 1 else jax.lax.psum(tree, AXIS)


def most(tree: T) -> T:
    """The maximum over the devices."""
    return tree if count() == 1 else jax.lax.pmax(tree, AXIS)


def moments(batch: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean and variance along the first axis of all the devices' batches together."""
    own_mean, own_var = batch.mean(axis=0), batch.var(axis=0)
    if count() == 1:
        return own_mean, own_var
    whole_mean = mean(own_mean)
    return whole_mean, mean(own_var + (own_mean - whole_mean) ** 2)


def own(key: jax.Array) -> jax.Array:
    """A key that differs from device to device."""
    return key if count() == 1 else jax.random.fold_in(key, jax.lax.axis_index(AXIS))
