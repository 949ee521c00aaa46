"""Finds a user's own network, makes its weights, and checks what it returns."""

import functools
from typing import Any

import flax.linen as nn
import jax

from jaxrl.config import references
from jaxrl.config.errors import ConfigError
from jaxrl.networks.recurrent import memory_size


def resolve(given: Any) -> nn.Module:
    """Returns the network that `given` names. That is a flax module, its class, or the import path of its class."""
    found, keywords = references.load("algo.network", given) if isinstance(given, str) else (given, {})
    if isinstance(found, type) and issubclass(found, nn.Module):
        try:
            return found(**keywords)
        except TypeError as error:
            raise ConfigError(f"cannot make algo.network={references.spell(given)}: {error}") from None
    if isinstance(given, str) or not isinstance(found, nn.Module):
        raise ConfigError(f"algo.network takes a flax.linen.Module or the path of its class, not {given!r}")
    return found


def initialize(network: nn.Module, key: jax.Array, *inputs: Any) -> Any:
    """Makes the weights, one member at a time under `vmap`, for the reason that `layers._orthogonal` gives."""
    variables = jax.custom_batching.sequential_vmap(lambda *arguments: network.init(*arguments))(key, *inputs)
    if others := sorted(set(variables) - {"params"}):
        raise ConfigError(f"a network may hold only params, and this one has {others[0]}: use LayerNorm, or none")
    return variables


def check_outputs(
    network: nn.Module, params: Any, inputs: list[Any], action: jax.Array, methods: tuple[str, ...], second: Any
) -> None:
    """Raises ConfigError unless the first output is a distribution with these methods, over actions like `action`.

    If the algorithm needs a second output, `second` is its shape for one sample.
    """
    outputs: Any = jax.eval_shape(network.apply, params, *inputs)
    wanted = "(distribution,)" if second is None else "(distribution, values)"
    refuse = functools.partial(_refusal, network)
    if size := memory_size(network):
        if not (isinstance(outputs, tuple) and len(outputs) == 2 and getattr(outputs[1], "shape", ()) == (1, size)):
            raise refuse(f"({wanted}, memory [batch, {size}]), since it has a memory_size")
        outputs = outputs[0]
    if not isinstance(outputs, tuple) or len(outputs) < (1 if second is None else 2):
        raise refuse(f"a tuple that starts with {wanted}")
    if missing := [name for name in ("mode", *methods) if not hasattr(outputs[0], name)]:
        raise refuse(f"a distribution with {', '.join(missing)} first, not a {type(outputs[0]).__name__}")
    mode = jax.eval_shape(lambda distribution: distribution.mode(), outputs[0])
    if (mode.shape[1:], mode.dtype) != (action.shape, action.dtype):
        raise refuse(f"actions of {action.dtype}{list(action.shape)}, not {mode.dtype}{list(mode.shape[1:])}")
    if second is not None and outputs[1].shape != (1, *second):
        shapes = (", ".join(map(str, ["batch", *shape])) for shape in (second, outputs[1].shape[1:]))
        raise refuse("values of shape [{}], not [{}]".format(*shapes))


def _refusal(network: nn.Module, wanted: str) -> ConfigError:
    return ConfigError(f"the network {type(network).__name__} must return {wanted}")
