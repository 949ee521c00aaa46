"""The network of PPO and A2C, shaped and initialised as in Stable-Baselines3."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.distributions import Categorical, Gaussian, MultiCategorical
from jaxrl.networks.layers import MLP, Encoder


class ActorCritic(nn.Module):
    """Maps a batch of observations to an action distribution and values [batch]. Only convolutions are shared.

    `choices` is empty for continuous actions, and else has the number of values of each entry of the action.
    """

    hidden: tuple[int, ...]
    action_shape: tuple[int, ...]
    choices: tuple[int, ...]

    @nn.compact
    def __call__(self, obs: Any) -> tuple[Gaussian | Categorical | MultiCategorical, jax.Array]:
        x = Encoder(math.sqrt(2), name="encoder")(obs)
        out = MLP(self.hidden, sum(self.choices) or math.prod(self.action_shape), jnp.tanh, 0.01, name="actor")(x)
        value = MLP(self.hidden, 1, jnp.tanh, 1.0, name="critic")(x)[:, 0]
        if not self.choices:
            log_std = self.param("log_std", nn.initializers.zeros, self.action_shape, jnp.float32)
            return Gaussian(out.reshape(-1, *self.action_shape), log_std), value
        if self.action_shape:
            return MultiCategorical(out, self.choices, self.action_shape), value
        return Categorical(out), value
