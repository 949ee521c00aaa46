"""Separate actor and critic networks, shaped and initialised as in Stable-Baselines3."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.distributions import Categorical, Distribution, Gaussian
from jaxrl.networks.matmul import matmul


class MLP(nn.Module):
    """Tanh layers and a linear head, with orthogonal weights."""

    hidden: tuple[int, ...]
    outputs: int
    head_gain: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.hidden:
            x = jnp.tanh(_dense(width, math.sqrt(2))(x))
        return _dense(self.outputs, self.head_gain)(x)


def _dense(width: int, gain: float) -> nn.Dense:
    return nn.Dense(
        width, kernel_init=nn.initializers.orthogonal(gain), dot_general=lambda x, w, *_, **__: matmul(x, w)
    )


class ActorCritic(nn.Module):
    """Maps observations [batch, *obs] to an action distribution and values [batch].

    `action_shape` is the shape of a continuous action, or `(n,)` for n discrete ones.
    """

    hidden: tuple[int, ...]
    action_shape: tuple[int, ...]
    discrete: bool

    @nn.compact
    def __call__(self, obs: jax.Array) -> tuple[Distribution, jax.Array]:
        x = obs.reshape(len(obs), -1)
        out = MLP(self.hidden, math.prod(self.action_shape), 0.01, name="actor")(x).reshape(-1, *self.action_shape)
        value = MLP(self.hidden, 1, 1.0, name="critic")(x)[:, 0]
        if self.discrete:
            return Categorical(out), value
        return Gaussian(out, self.param("log_std", nn.initializers.zeros, self.action_shape, jnp.float32)), value
