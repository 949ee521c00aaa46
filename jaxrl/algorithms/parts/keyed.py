"""Gives a minibatch a random key for its loss."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.config.errors import ConfigError
from jaxrl.configurable.streams import stream_key


class Keyed(struct.PyTreeNode):
    """The base of a minibatch. It holds a key for each sample, so that a loss can slice or map all its arrays alike."""

    key_data: jax.Array | None = struct.field(default=None, kw_only=True)

    @property
    def key(self) -> jax.Array:
        """Returns a random key that differs between gradient steps, members and devices."""
        if self.key_data is None:
            raise ConfigError(
                "this minibatch has no random key: make it with samples.take(indices, key), or batch.with_key(key)"
            )
        return jax.random.wrap_key_data(self.key_data.reshape(-1, 2)[0], impl="threefry2x32")

    def with_key(self, key: jax.Array) -> Self:
        """Returns the minibatch with a key that is derived from `key`, which the caller may go on using."""
        samples = len(jax.tree.leaves(self.replace(key_data=None))[0])
        return self.replace(key_data=jax.random.bits(stream_key(key, "minibatch"), (samples, 2), jnp.uint32))
