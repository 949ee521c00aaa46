"""Takes gradient steps, adapts their rate, moves target networks, and finds the optimiser that a user names."""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import DictKey
from jax.typing import ArrayLike

from jaxrl.algorithms import contract
from jaxrl.algorithms.base import Metrics
from jaxrl.algorithms.parts import shards
from jaxrl.compiler import fusion
from jaxrl.config import expressions, spelling
from jaxrl.config.errors import ConfigError
from jaxrl.networks.fused import use_kernels
from jaxrl.networks.training import Path, Step

ABOUT_DECAY = "each gradient step shrinks the layers' matrices by the rate times this"


@use_kernels()
def gradient_step(
    loss: Callable[..., tuple[jax.Array, Metrics]],
    optimizer: Any,
    params: Any,
    optimizer_state: Any,
    *arguments: Any,
    key: jax.Array | None = None,
) -> tuple[Any, Any, Metrics]:
    """Takes one step of an optax optimiser on `loss(params, *arguments)`, which returns a scalar and metrics.

    Returns the new parameters, the new optimiser state and the metrics. The gradient and the metrics are averaged over
    the devices, so the loss should be a mean over its samples. The networks inside it run as kernels.

    A policy's network, a critic or a `ManagedNetwork` gets `train=True` when the loss applies it to `params`, which
    carry that mode in an entry `training`. Its dropout draws from a stream that is derived from `key`, so the caller
    may use that key too. Its state, such as `batch_stats`, comes back as the loss left it, averaged over the devices.
    The optimiser sees only zeros there.

    >>> sgd, weight = optax.sgd(0.25), jnp.float32(1)
    >>> parts.gradient_step(lambda w, goal: ((w - goal) ** 2, {}), sgd, weight, sgd.init(weight), 3.0)[0].item()
    2.0
    """

    def measured(params: Any) -> tuple[jax.Array, Any]:
        step = Step(params, key)
        value, metrics = contract.loss(step.evaluate(lambda params: loss(params, *arguments)))
        return value, (metrics, step.new_state())

    gradient, (metrics, state) = jax.grad(measured, has_aux=True, allow_int=True)(params)
    zeros = {place: jnp.zeros_like(array, None if _is_float(array) else jnp.float32) for place, array in state.items()}
    gradient, metrics = shards.device_mean((_overwritten(gradient, zeros), metrics))
    with fusion.rows():  # A layer may be as wide as the batch is long.
        updates, next_state = optimizer.update(gradient, optimizer_state, _overwritten(params, zeros))
        params = optax.apply_updates(params, updates)
    if not all(map(_is_float, state.values())):  # The optimiser's `init` made its moments of an integer integers.
        next_state = jax.tree.map(lambda new, old: new.astype(jnp.result_type(old)), next_state, optimizer_state)
    return _overwritten(params, _agreed(state)), next_state, metrics


def _overwritten(tree: Any, arrays: dict[Path, jax.Array]) -> Any:
    return jax.tree.map_with_path(arrays.get, tree) if arrays else tree


def _agreed(state: dict[Path, jax.Array]) -> dict[Path, jax.Array]:
    """Returns one state for all the devices: the mean of each array of floats, and the greatest of any other."""
    floats = OrderedDict((place, array) for place, array in state.items() if _is_float(array))
    others = {place: shards.device_max(array) for place, array in state.items() if place not in floats}
    return others | shards.device_mean(floats) if floats else others


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(array), jnp.inexact)


def with_kernel_decay(
    optimizer: optax.GradientTransformation, share: ArrayLike, last_layer: bool
) -> optax.GradientTransformation:
    """Returns an optimiser with the same state, whose steps also take this share off each array named `kernel`.

    Before a LayerNorm, the size of the weights only sets how far a step rotates them. They grow as they learn,
    so without decay the steps come to do less and less. The `last_layer` has no LayerNorm after it, so its decay pulls
    the outputs towards zero.
    """

    def update(gradients: Any, state: Any, params: Any = None, **others: Any) -> tuple[Any, Any]:
        kernels = kernel_paths(params)
        shrinking = {path for path in kernels if last_layer or not _is_last_dense(path, kernels)}

        def decayed(path: Path, update: jax.Array, weights: jax.Array) -> jax.Array:
            return (update - share * weights).astype(update.dtype) if path in shrinking else update

        updates, state = optimizer.update(gradients, state, params, **others)
        return updates if params is None else jax.tree.map_with_path(decayed, updates, params), state

    return optax.GradientTransformationExtraArgs(optimizer.init, update)


def kernel_paths(params: Any) -> list[Path]:
    return [path for path, _ in jax.tree.leaves_with_path(params) if path[-1:] == (DictKey("kernel"),)]


def _is_last_dense(kernel: Path, kernels: list[Path]) -> bool:
    """Returns whether this kernel is of the layer that flax named `Dense_N`, in a module that has no `Dense_N+1`."""
    kind, _, number = str(getattr(kernel[-2], "key", "") if kernel[1:] else "").partition("_")
    if kind != "Dense" or not number.isdigit():
        return False
    return (*kernel[:-2], DictKey(f"Dense_{int(number) + 1}"), kernel[-1]) not in kernels


def move_target(source: Any, target: Any, rate: ArrayLike) -> Any:
    """Returns rate × source + (1 − rate) × target for each array of a network's weights and state.

    An array of integers, such as a count of steps, is copied unless the rate is 0.

    >>> moved = parts.move_target({"w": 4.0, "steps": 7}, {"w": 0.0, "steps": 0}, rate=0.25)
    >>> float(moved["w"]), int(moved["steps"])
    (1.0, 7)
    """

    def move(new: Any, old: Any) -> Any:
        return optax.incremental_update(new, old, rate) if _is_float(new) else jnp.where(jnp.greater(rate, 0), new, old)

    with fusion.rows():
        return jax.tree.map(move, source, target)


def adapt_lr_to_kl(lr: jax.Array, kl: jax.Array, kl_target: ArrayLike) -> jax.Array:
    """Returns the next learning rate, which holds a policy's KL divergence near a target (Rudin et al. 2022).

    The rate is divided by 1.5 if kl > 2 × kl_target, and multiplied by 1.5 if kl < kl_target / 2, but never moved below
    1e-5 or above 1e-2. All three arguments are scalars.

    >>> round(parts.adapt_lr_to_kl(lr=0.003, kl=0.05, kl_target=0.01).item(), 6)
    0.002
    """
    lower, higher = jnp.maximum(lr / 1.5, 1e-5), jnp.minimum(lr * 1.5, 1e-2)
    excess = kl / kl_target
    return jnp.where(excess > 2, lower, jnp.where(excess < 0.5, higher, lr))


def has_own_rate(given: Any) -> bool:
    """Returns whether `given` is a finished optimiser, and not a function that makes one from a rate."""
    return isinstance(given, optax.GradientTransformation)


def resolve(given: Any) -> Callable[[Any], optax.GradientTransformation]:
    """Returns a function from a rate to an optimiser. `given` is one, its import path, or a finished optimiser."""
    if has_own_rate(given):
        return lambda _: given
    found, keywords = expressions.load("algo.optimizer", given) if isinstance(given, str) else (given, {})
    try:
        inspect.signature(found).bind(1.0, **keywords)
    except (TypeError, ValueError) as error:
        raise _refusal(given, str(error)) from None
    make = functools.partial(found, **keywords)
    if not has_own_rate(made := make(1.0)):
        raise _refusal(given, f"it gives a {type(made).__name__}")
    return make


def _refusal(given: Any, cause: str) -> ConfigError:
    return ConfigError(
        f"algo.optimizer takes a function from the learning rate to an optax optimiser, such as optax:adamw, and"
        f" {spelling.reference(given)} is none ({cause})"
    )
