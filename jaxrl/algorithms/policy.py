"""A policy: all that it takes to turn raw observations into actions."""

import math
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.algorithms.normalizers import Moments
from jaxrl.envs.actions import ActionMap
from jaxrl.envs.observations import Layout, Part, channels_first


class Policy(struct.PyTreeNode):
    """A network with its weights, its observation statistics and the env's action bounds. Calling it changes nothing.

    The network maps a batch of observations to a tuple whose first item is an action distribution.
    """

    network: nn.Module = struct.field(pytree_node=False)
    layout: Layout = struct.field(pytree_node=False)
    params: Any
    obs_moments: Any
    """Nested as the observation is, with `Moments` for each array that is standardised and None for the others."""
    to_env: ActionMap

    @classmethod
    def create(cls, key: jax.Array, network: nn.Module, layout: Layout, to_env: ActionMap, normalize: bool) -> Self:
        moments = layout.map(lambda part: Moments.create(part.shape) if normalize and part.kind == "vector" else None)
        policy = cls(network, layout, None, moments, to_env)
        return policy.replace(params=network.init(key, policy.example()))

    def __call__(self, obs: Any) -> Any:
        """The deterministic action for one raw observation, or for a batch with any leading axes.

        JAX arrays give a JAX array. Anything else gives NumPy's, which Gymnasium's envs accept.
        """
        arrays = self.layout.map(self._checked, obs)
        action = _deterministic_action(self, arrays)
        return action if all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(obs)) else np.asarray(action)[()]

    def normalize(self, obs: Any) -> Any:
        """A batch of raw observations as the network takes them: [batch, n], or for an image [batch, h, w, c]."""
        return self.layout.map(_network_input, obs, self.obs_moments)

    def forward(self, obs: Any) -> Any:
        """The network's outputs for a batch of raw observations."""
        return self.network.apply(self.params, self.normalize(obs))

    def example(self) -> Any:
        """An input of the network."""
        return self.normalize(self.layout.map(lambda part: jnp.zeros((1, *part.shape), part.dtype)))

    def observe(self, obs: Any) -> Self:
        """Takes raw observations [time, envs, ...] into the statistics."""

        def update(_: Part, leaf: jax.Array, moments: Moments | None) -> Moments | None:
            return moments and moments.update(jax.lax.collapse(leaf, 0, 2))

        return self.replace(obs_moments=self.layout.map(update, obs, self.obs_moments))

    def _checked(self, part: Part, leaf: Any) -> Any:
        array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf, part.dtype)
        if array.shape[array.ndim - len(part.shape) :] != part.shape:
            raise ValueError(f"this policy takes {part.name} of shape {part.shape}, not {array.shape}")
        return array


def _network_input(part: Part, leaf: jax.Array, moments: Moments | None) -> jax.Array:
    if part.kind == "discrete":
        return jax.nn.one_hot(leaf - part.low, part.high - part.low + 1, dtype=jnp.float32)
    if part.kind == "image":
        image = jnp.moveaxis(leaf, 1, -1) if channels_first(part.shape) else leaf
        return image.reshape(*image.shape[:3], -1).astype(jnp.float32) / part.high
    return (leaf if moments is None else moments.normalize(leaf)).reshape(len(leaf), math.prod(part.shape))


@jax.jit
def _deterministic_action(policy: Policy, obs: Any) -> jax.Array:
    first = policy.layout.parts[0]
    batch_shape = first.of(obs).shape[: first.of(obs).ndim - len(first.shape)]
    flat = policy.layout.map(lambda part, leaf: leaf.reshape(-1, *part.shape), obs)
    action = policy.to_env(policy.forward(flat)[0].mode())
    return action.reshape(batch_shape + action.shape[1:])
