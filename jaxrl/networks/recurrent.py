"""The built-in networks with a memory. `memory` has their contract."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.actor_critic import ActorCritic, features
from jaxrl.networks.distributions import Categorical
from jaxrl.networks.layers import MLP, Encoder, dense


class GRU(nn.Module):
    """A gated recurrent unit (Cho et al. 2014) as PyTorch defines it, with the gates in its order."""

    @nn.compact
    def __call__(self, x: jax.Array, memory: jax.Array) -> jax.Array:
        seen, kept = (jnp.split(dense(one, 3 * memory.shape[1], 1.0), 3, axis=1) for one in (x, memory))
        reset, update = nn.sigmoid(seen[0] + kept[0]), nn.sigmoid(seen[1] + kept[1])
        return (1 - update) * jnp.tanh(seen[2] + reset * kept[2]) + update * memory


class RecurrentActorCritic(nn.Module):
    """Runs `ActorCritic` on the observation's features and a GRU's memory of the features that the actor sees."""

    hidden: tuple[int, ...]
    action_shape: tuple[int, ...]
    choices: tuple[int, ...]
    memory_size: int
    activation: str = "tanh"
    actor_obs: tuple[str, ...] = ()
    critic_obs: tuple[str, ...] = ()
    center_images: bool = False
    layer_norm: bool = False

    @nn.compact
    def __call__(self, obs: Any, memory: jax.Array) -> tuple[tuple[Any, jax.Array], jax.Array]:
        x, privileged = features(self, obs)
        memory = GRU(name="gru")(x, memory)
        shape = (self.hidden, self.action_shape, self.choices, self.activation)
        heads = ActorCritic(
            *shape, actor_obs=("actor",), critic_obs=("critic",), layer_norm=self.layer_norm, name="heads"
        )
        return heads({"actor": (x, memory), "critic": (privileged, memory)}), memory


class RecurrentQNetwork(nn.Module):
    """Gives what `QNetwork` does, from the observation's features and a GRU's memory of them.

    >>> network = parts.RecurrentQNetwork((8,), actions=3, memory_size=5)
    >>> (_, values), memory = network.init_with_output(key, jnp.zeros((2, 4)), jnp.zeros((2, 5)))[0]
    >>> values.shape, memory.shape
    ((2, 3), (2, 5))
    """

    hidden: tuple[int, ...]
    actions: int
    memory_size: int
    actor_obs: tuple[str, ...] = ()
    layer_norm: bool = False

    @nn.compact
    def __call__(self, obs: Any, memory: jax.Array) -> tuple[tuple[Categorical, jax.Array], jax.Array]:
        x = Encoder(keys=self.actor_obs, layer_norm=self.layer_norm, name="encoder")(obs)
        memory = GRU(name="gru")(x, memory)
        values = MLP(self.hidden, self.actions, layer_norm=self.layer_norm, name="q")(jnp.hstack([x, memory]))
        return (Categorical(values), values), memory
