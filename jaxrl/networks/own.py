"""Finds a user's own network or critic, and checks what it returns."""

import inspect
import sys
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax

from jaxrl.config import expressions, spelling
from jaxrl.config.errors import ConfigError
from jaxrl.networks.managed import ManagedNetwork, unwrapped
from jaxrl.networks.memory import is_recurrent


def resolve(given: Any, key: str = "algo.network") -> nn.Module:
    """Returns the network that the setting `key` names: a flax module, its class, or the import path of its class."""
    found, keywords = expressions.load(key, given) if isinstance(given, str) else (unwrapped(given), {})
    if module := from_nnx(found, keywords, key):
        return module
    if isinstance(found, type) and issubclass(found, nn.Module):
        try:
            return found(**keywords)
        except TypeError as error:
            raise ConfigError(f"cannot make {key}={spelling.reference(given)}: {error}") from None
    if isinstance(given, str) or not isinstance(found, nn.Module):
        raise ConfigError(f"{key} takes a Flax module, of linen or NNX, or the path of its class, not {given!r}")
    return found


def from_nnx(given: Any, keywords: Mapping[str, Any], key: str) -> nn.Module | None:
    """Returns an NNX module or its class as a linen module, and None for anything else."""
    if "flax.nnx" not in sys.modules or isinstance(given, str):  # Importing it would slow every start.
        return None
    from jaxrl.networks.bridged import bridged

    return bridged(given, keywords, key)


def check_critic(module: nn.Module, obs: Any, action: jax.Array) -> None:
    """Raises ConfigError unless the module maps this batch of one observation and one action to one value."""
    name, network = type(module).__name__, ManagedNetwork(module)
    arguments = list(inspect.signature(type(module).__call__).parameters.values())[1:]
    given_in_order = [one for one in arguments if one.name != "train" and one.kind != one.KEYWORD_ONLY]
    if len(given_in_order) < 2 and not any(one.kind == one.VAR_POSITIONAL for one in arguments):
        raise ConfigError(f"the critic {name} must take (obs, action), and may take `train` after them")
    values = jax.eval_shape(lambda: network.apply(network.init(jax.random.key(0), obs, action), obs, action))
    if (shape := getattr(values, "shape", None)) != (1,):
        given = f"a {type(values).__name__}" if shape is None else f"[{', '.join(map(str, ['batch', *shape[1:]]))}]"
        raise ConfigError(
            f"the critic {name} must return values of shape [batch], not {given if shape != () else 'one number'}:"
            " it is one critic, of which algo.num_critics makes copies"
        )


def check_outputs(
    network: nn.Module, params: Any, inputs: list[Any], action: jax.Array, methods: tuple[str, ...], second: Any
) -> None:
    """Raises ConfigError unless the first output is a distribution with these methods, over actions like `action`.

    If the algorithm needs a second output, `second` is its shape for one sample.
    """
    outputs: Any = jax.eval_shape(ManagedNetwork(unwrapped(network)).apply, params, *inputs)
    wanted = "(distribution,)" if second is None else "(distribution, values)"

    def refusal(expected: str) -> ConfigError:
        return ConfigError(f"the network {type(unwrapped(network)).__name__} must return {expected}")

    if is_recurrent(network):
        if not (isinstance(outputs, tuple) and len(outputs) == 2 and _described(outputs[1]) == _described(inputs[1])):
            raise refusal(f"({wanted}, memory {_described(inputs[1])}), since it has a memory_size")
        outputs = outputs[0]
    if not isinstance(outputs, tuple) or len(outputs) < (1 if second is None else 2):
        raise refusal(f"a tuple that starts with {wanted}")
    if missing := [name for name in ("mode", *methods) if not hasattr(outputs[0], name)]:
        raise refusal(f"a distribution with {', '.join(missing)} first, not a {type(outputs[0]).__name__}")
    mode = jax.eval_shape(lambda distribution: distribution.mode(), outputs[0])
    if (mode.shape[1:], mode.dtype) != (action.shape, action.dtype):
        raise refusal(f"actions of {action.dtype}{list(action.shape)}, not {mode.dtype}{list(mode.shape[1:])}")
    if second is not None and outputs[1].shape != (1, *second):
        shapes = (", ".join(map(str, ["batch", *shape])) for shape in (second, outputs[1].shape[1:]))
        raise refusal("values of shape [{}], not [{}]".format(*shapes))


def _described(memory: Any) -> str:
    """Returns the nesting, shapes and types of a memory as text. The type float32 goes without saying."""

    def words(leaf: Any) -> str:
        sizes = ", ".join(map(str, ["batch", *getattr(leaf, "shape", ())[1:]]))
        return f"{getattr(leaf, 'dtype', type(leaf).__name__)}[{sizes}]".removeprefix("float32")

    return str(jax.tree.map(words, memory)).replace("'[", "[").replace("]'", "]")
