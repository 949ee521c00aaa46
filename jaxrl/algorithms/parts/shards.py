"""Combines values over the devices that split one member's envs. On one device, these functions change nothing."""

from typing import TypeVar

import jax
from jax.flatten_util import ravel_pytree

from jaxrl.config.errors import ConfigError

T = TypeVar("T")

AXIS = "jaxrl_envs"
"""The mesh axis that the envs are split along. Its name keeps it apart from the axes of a user's own `pmap`."""


def device_count() -> int:
    """Returns how many devices split this member's envs. An algorithm's arrays hold only its own device's envs.

    >>> rollout.reward.size * parts.device_count()  # These are the env steps of one iteration.
    16
    """
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)


def device_mean(tree: T) -> T:
    """Returns the mean over the devices of each array in a pytree, with its shape unchanged, in one exchange.

    Whatever an algorithm computes from its envs and keeps in its state must pass through this, or the devices differ.

    >>> parts.device_mean(rollout.reward.mean()).item()
    0.0
    """
    if device_count() == 1:
        return tree
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.lax.pmean(flat, AXIS))


def device_sum(tree: T) -> T:
    return tree if device_count() == 1 else jax.lax.psum(tree, AXIS)


def device_max(tree: T) -> T:
    return tree if device_count() == 1 else jax.lax.pmax(tree, AXIS)


def gathered(batch: jax.Array) -> jax.Array:
    """Returns the batches of all the devices, joined along the first axis."""
    return batch if device_count() == 1 else jax.lax.all_gather(batch, AXIS, tiled=True)


def device_key(key: jax.Array) -> jax.Array:
    """Returns a key that differs from device to device."""
    return key if device_count() == 1 else jax.random.fold_in(key, jax.lax.axis_index(AXIS))


def share(batch_size: int) -> int:
    """Returns how many samples of a minibatch each device takes."""
    if batch_size % device_count():
        raise ConfigError(
            f"a minibatch of {batch_size} cannot be split evenly over {device_count()} devices: use a multiple of"
            f" {device_count()}, or another num_devices"
        )
    return batch_size // device_count()


def moments(batch: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the mean and the variance along the first axis, of all the devices' batches together."""
    own_mean, own_var = batch.mean(axis=0), batch.var(axis=0)
    if device_count() == 1:
        return own_mean, own_var
    whole_mean = device_mean(own_mean)
    return whole_mean, device_mean(own_var + (own_mean - whole_mean) ** 2)
