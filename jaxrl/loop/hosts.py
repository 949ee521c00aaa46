"""Exchanges values between the processes of a run. All of them must make the same calls, in the same order."""

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather


def leading() -> bool:
    """Returns whether this is the process that writes the run's files."""
    return jax.process_index() == 0


def gather(*numbers: int) -> np.ndarray:
    """Returns every process's numbers, as [numbers, processes]. They must fit an int32."""
    own = np.array(numbers, np.int32)
    return own[:, None] if jax.process_count() == 1 else process_allgather(own, tiled=False).T


def signalled(received: list[int]) -> bool:
    """Returns whether any process has had Ctrl-C or SIGTERM, and if so makes sure that `received` has a signal."""
    caught = int(gather(received[0] if received else 0).max())
    if caught and not received:
        received.append(caught)
    return bool(caught)


def fetch(array: jax.Array, copy: bool = True) -> np.ndarray:
    """Returns the whole of an array in this process's memory. Without `copy`, it may be a view of the device's."""
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    if array.is_fully_replicated:
        return np.array(array.addressable_data(0), copy=copy or None)
    if not array.is_fully_addressable:
        return process_allgather(array, tiled=True)
    whole = np.empty(array.shape, array.dtype)  # `np.array` would join the shards, keep that, and copy it again.
    for shard in array.addressable_shards:
        whole[shard.index] = shard.data
    return whole
