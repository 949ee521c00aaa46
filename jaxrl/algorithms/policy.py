"""A policy: all that it takes to turn raw observations into actions."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from jaxrl.algorithms.normalizers import Moments


class Policy(struct.PyTreeNode):
    """A network with its weights, its observation statistics and the env's action bounds. Calling it changes nothing.

    The network maps a batch of observations to a tuple whose first item is an action distribution.
    """

    network: nn.Module = struct.field(pytree_node=False)
    obs_shape: tuple[int, ...] = struct.field(pytree_node=False)
    params: Any
    obs_moments: Moments | None
    action_bounds: tuple[jax.Array, jax.Array] | None

    def __call__(self, obs: ArrayLike) -> Any:
        """The deterministic action for one raw observation, or for a batch with any leading axes.

        A JAX array gives a JAX array. Anything else gives a NumPy array, which Gymnasium's envs accept.
        """
        array = obs if isinstance(obs, jax.Array) else np.asarray(obs, np.float32)
        if array.shape[array.ndim - len(self.obs_shape) :] != self.obs_shape:
            raise ValueError(f"this policy takes observations of shape {self.obs_shape}, not {array.shape}")
        action = _deterministic_action(self, array)
        return action if isinstance(obs, jax.Array) else np.asarray(action)

    def normalize(self, obs: jax.Array) -> jax.Array:
        return obs if self.obs_moments is None else self.obs_moments.normalize(obs)

    def clip(self, action: jax.Array) -> jax.Array:
        return action if self.action_bounds is None else jnp.clip(action, *self.action_bounds)

    def forward(self, obs: jax.Array) -> Any:
        """The network's outputs for a batch of raw observations."""
        return self.network.apply(self.params, self.normalize(obs))


@jax.jit
def _deterministic_action(policy: Policy, obs: jax.Array) -> jax.Array:
    batch_shape = obs.shape[: obs.ndim - len(policy.obs_shape)]
    action = policy.clip(policy.forward(obs.reshape(-1, *policy.obs_shape))[0].mode())
    return action.reshape(batch_shape + action.shape[1:])
