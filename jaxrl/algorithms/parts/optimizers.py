"""A user's own optax optimiser."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import optax

from jaxrl.config import references
from jaxrl.config.errors import ConfigError


def has_own_rate(given: Any) -> bool:
    return isinstance(given, optax.GradientTransformation)


def resolve(given: Any) -> Callable[[Any], optax.GradientTransformation]:
    """A function of the learning rate, from such a function, the text for one, or a finished optimiser."""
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
