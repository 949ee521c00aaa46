"""Takes gradient steps, adapts their rate, and finds the optimiser that a user names."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl.algorithms import contract
from jaxrl.algorithms.base import Metrics
from jaxrl.algorithms.parts import shards
from jaxrl.config import references
from jaxrl.config.errors import ConfigError
from jaxrl.networks.fused import use_kernels


@use_kernels()
def gradient_step(
    loss: Callable[..., tuple[jax.Array, Metrics]], optimizer: Any, params: Any, optimizer_state: Any, *arguments: Any
) -> tuple[Any, Any, Metrics]:
    """Takes one step of an optax optimiser on `loss(params, *arguments)`, which returns a scalar and metrics.

    Returns the new parameters, the new optimiser state and the metrics. The gradient and the metrics are averaged over
    the devices, so the loss should be a mean over its samples. An `MLP` inside the loss runs as kernels.

    >>> sgd, weight = optax.sgd(0.25), jnp.float32(1)
    >>> parts.gradient_step(lambda w, goal: ((w - goal) ** 2, {}), sgd, weight, sgd.init(weight), 3.0)[0].item()
    2.0
    """
    gradient_of = jax.grad(lambda params: contract.loss(loss(params, *arguments)), has_aux=True)
    gradient, metrics = shards.device_mean(gradient_of(params))
    updates, optimizer_state = optimizer.update(gradient, optimizer_state, params)
    return optax.apply_updates(params, updates), optimizer_state, metrics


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
    found, keywords = references.load("algo.optimizer", given) if isinstance(given, str) else (given, {})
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
        f" {references.spell(given)} is none ({cause})"
    )
