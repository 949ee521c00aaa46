"""The built-in critic of SAC and TD3 on its own, and an ensemble of any critic."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.layers import MLP, Encoder
from jaxrl.networks.managed import ManagedNetwork


class Critic(nn.Module):
    """Maps observations and actions to values [batch], as each half of a `TwinCritic` does."""

    hidden: tuple[int, ...]
    critic_obs: tuple[str, ...] = ()
    layer_norm: bool = False

    @nn.compact
    def __call__(self, obs: Any, action: jax.Array) -> jax.Array:
        x = Encoder(keys=self.critic_obs, layer_norm=self.layer_norm, name="encoder")(obs)
        x = jnp.concatenate([x, action.reshape(len(action), -1)], axis=1)
        return MLP(self.hidden, 1, layer_norm=self.layer_norm, name="q")(x)[:, 0]


@dataclasses.dataclass(frozen=True)
class Ensemble(ManagedNetwork):
    """Runs `count` copies of a module under `vmap`, and returns a tuple of their outputs.

    Each has its own weights, state and dropout. If they are `stacked`, each array has the copies along its first axis.
    Otherwise each collection has an entry for each copy, which keeps matrices as matrices for an optimiser.
    """

    count: int
    stacked: bool = True

    def init(self, key: jax.Array, *inputs: Any) -> Any:
        one = super().init
        variables = jax.lax.map(lambda key: one(key, *inputs), jax.random.split(key, self.count))
        if getattr(self.module, "has_own_weights", False):  # Equal copies would stay equal.
            variables = {**variables, "params": jax.tree.map(lambda all_: _shuffled(key, all_), variables["params"])}
        return self._stored(variables)

    def _call(self, variables: Mapping[str, Any], *inputs: Any, **options: Any) -> Any:
        rngs = jax.tree.map(lambda key: jax.random.split(key, self.count), options.pop("rngs", None))
        if not self.stacked:
            variables = {
                name: jax.tree.map(lambda *arrays: jnp.stack(arrays), *(copies[one] for one in self._names))
                for name, copies in variables.items()
            }
        result = jax.vmap(lambda own, rngs: self.module.apply(own, *inputs, rngs=rngs, **options))(variables, rngs)
        if options.get("mutable", False) is False:
            return self._apart(result)
        return self._apart(result[0]), self._stored(result[1])

    @property
    def _names(self) -> list[str]:
        return [f"copy_{index}" for index in range(self.count)]

    def _apart(self, tree: Any) -> tuple[Any, ...]:
        leaves, structure = jax.tree.flatten(tree)
        columns = [jnp.unstack(leaf) for leaf in leaves]
        return tuple(jax.tree.unflatten(structure, [one[index] for one in columns]) for index in range(self.count))

    def _stored(self, variables: Mapping[str, Any]) -> Any:
        if self.stacked:
            return variables
        return {name: dict(zip(self._names, self._apart(tree), strict=True)) for name, tree in variables.items()}


def _shuffled(key: jax.Array, copies: jax.Array) -> jax.Array:
    """Shuffles the numbers within each copy but the first, which is as good as drawing them anew."""
    others = jax.random.permutation(key, copies.reshape(len(copies), -1), axis=1, independent=True)
    return others.reshape(copies.shape).at[0].set(copies[0])
