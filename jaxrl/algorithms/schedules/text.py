"""Says what a reference means as a schedule, such as `optax:cosine_decay_schedule(init_value=3e-4, decay_steps=1000)`.

If its arguments are all that the function needs, and the call gives a function, that is the schedule. Otherwise the
named function takes the count before them.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import optax

from jaxrl.algorithms.schedules import optax_calls
from jaxrl.config import equality, expressions, spelling
from jaxrl.config.errors import ConfigError

KEY = "algo.lr"
EXAMPLE = "optax:cosine_decay_schedule(init_value=3e-4, decay_steps=10000)"


def read(text: str) -> Callable[[Any], Any]:
    """Returns the function of the count that the text stands for."""
    found, keywords = expressions.load(KEY, text)
    if found is optax.join_schedules:
        joined = keywords.get("schedules")
        if not (isinstance(joined, tuple) and joined and all(map(expressions.is_reference, joined))):
            raise ConfigError(f"in {KEY}, give each joined schedule as text in quotes: schedules=['{EXAMPLE}', ...]")
        if len(joined) != 1 + np.size(keywords.get("boundaries", ())):
            raise ConfigError(f"{KEY}={text} needs one boundary between each two schedules: add or remove one")
        keywords["schedules"] = tuple(map(read, joined))
    try:
        is_complete = optax_calls.is_from_optax(found) or _needs_no_more(found, keywords)
        if is_complete and callable(made := found(**keywords)):
            return made
        return functools.partial(found, **keywords) if keywords else found
    except (AttributeError, TypeError, ValueError) as error:
        raise ConfigError(f"cannot make {KEY}={text}: {error}") from None


def written(schedule: Callable[[Any], Any]) -> str | None:
    """Returns the text from which `read` makes this very schedule, or None if there is none."""
    text = optax_calls.call(schedule, written) if optax_calls.is_from_optax(schedule) else spelling.reference(schedule)
    with contextlib.suppress(ConfigError):
        if text and same(read(text), schedule):
            return text
    return None


def same(one: Any, other: Any) -> bool:
    """Returns whether two schedules, or two values that they hold, are certain to give the same rates."""
    if optax_calls.is_from_optax(one) and optax_calls.is_from_optax(other):
        return same(optax_calls.contents(one), optax_calls.contents(other))
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return same(tuple(one.items()), tuple(other.items()))
    if isinstance(one, int | float) and isinstance(other, int | float):
        return one == other
    return equality.same(one, other)


def _needs_no_more(function: Any, keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(**keywords)
    except TypeError:
        return False
    return True
