"""Pairs up the weights of an actor-critic, so that a mirrored input gives a mirrored action and the same value.

The mirror of a hidden layer is taken to be its units in reverse order. A layer y = x W + b then commutes with the
mirror if each weight equals its twin, the one between the mirror images of its input and its output, times the signs
of both. An activation that treats all units alike commutes with any change of their order, and so do LayerNorm and
a GRU.
"""

from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.memory import memory_size
from jaxrl.networks.recurrent import RecurrentActorCritic


class Twins(NamedTuple):
    """A mirror of a vector x, which gives `signs * x[sources]`."""

    sources: np.ndarray
    signs: np.ndarray

    @classmethod
    def of_units(cls, width: int) -> Self:
        return cls(np.arange(width)[::-1], np.ones(width, int))

    @classmethod
    def joined(cls, *pieces: "Twins") -> Self:
        """Returns the mirror of the pieces' vectors laid end to end."""
        starts = np.cumsum([0, *(len(piece.sources) for piece in pieces)])
        sources = [piece.sources + start for piece, start in zip(pieces, starts, strict=False)]
        return cls(np.concatenate(sources), np.concatenate([piece.signs for piece in pieces]))


def can_pair(network: Any) -> bool:
    return type(network) in (ActorCritic, RecurrentActorCritic)


def of_weights(network: Any, actor_inputs: Twins, critic_inputs: Twins, actions: Twins) -> Twins:
    """Returns the mirror of all the network's weights, as one vector in the order of their pytree's leaves."""
    layers: dict[str, Any] = {}
    heads, hidden = layers, [Twins.of_units(width) for width in network.hidden]
    if size := memory_size(network):
        memory = Twins.of_units(size)
        gates = Twins.joined(memory, memory, memory)
        layers["gru"] = {"Dense_0": _dense(actor_inputs, gates), "Dense_1": _dense(memory, gates)}
        actor_inputs, critic_inputs = Twins.joined(actor_inputs, memory), Twins.joined(critic_inputs, memory)
        heads = layers["heads"] = {}
    norms = {f"LayerNorm_{depth}": {"scale": units, "bias": units} for depth, units in enumerate(hidden)}
    heads["actor"] = _perceptron(actor_inputs, *hidden, actions) | (norms if network.layer_norm else {})
    heads["critic"] = _perceptron(critic_inputs, *hidden, Twins.of_units(1)) | (norms if network.layer_norm else {})
    if not network.choices:
        heads["log_std"] = Twins(actions.sources, np.abs(actions.signs))
    return Twins.joined(*jax.tree.leaves(layers, is_leaf=lambda node: isinstance(node, Twins)))


def _perceptron(*layers: Twins) -> dict[str, Any]:
    return {f"Dense_{depth}": _dense(layers[depth], layers[depth + 1]) for depth in range(len(layers) - 1)}


def _dense(inputs: Twins, outputs: Twins) -> dict[str, Twins]:
    sources = inputs.sources[:, None] * len(outputs.sources) + outputs.sources
    return {"kernel": Twins(sources.ravel(), np.outer(inputs.signs, outputs.signs).ravel()), "bias": outputs}
