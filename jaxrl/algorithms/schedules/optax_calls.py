"""Recovers the call that made one of optax's schedules. It is the only file that knows how optax writes them.

Each is a closure, which has no import path, inside the function that made it, and holds that function's arguments under
their own names. `text.written` reads the recovered call back and compares the two, so a release of optax that is
written otherwise can make a schedule unstorable, but never wrong.
"""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax


def is_from_optax(function: Any) -> bool:
    return inspect.isfunction(function) and function.__module__.startswith("optax.schedules.")


def call(schedule: Callable[[Any], Any], write: Callable[[Any], str | None]) -> str | None:
    """Returns the call as a reference, or None. `write` gives the text of a schedule that this one joins to others.

    A function such as `linear_schedule`, which only calls another, is stored as that other.
    """
    maker, held = schedule.__qualname__.partition(".")[0], _held(schedule)
    if maker == schedule.__qualname__ or not hasattr(optax.schedules, maker):
        return None
    if maker == "join_schedules" and "schedules" in held:
        held["schedules"] = tuple(map(write, held["schedules"]))
    elif maker == "piecewise_interpolate_schedule" and held.keys() >= {"interpolate_fn", "boundaries", "scales"}:
        held["interpolate_type"] = "cosine" if "cosine" in held["interpolate_fn"].__name__ else "linear"
        held["boundaries_and_scales"] = dict(zip(held["boundaries"], held["scales"], strict=True))
    elif maker == "cosine_decay_schedule" and held.get("decay_steps", 0.5) % 1 == 0:
        held["decay_steps"] = int(held["decay_steps"])  # Its first call turns this into a float.
    listed = []
    for name, parameter in inspect.signature(getattr(optax.schedules, maker)).parameters.items():
        # A schedule of no steps is a constant, and has kept only its first value.
        value = held.get(name, 0 if parameter.default is parameter.empty else parameter.default)
        if value != parameter.default:
            listed.append(f"{name}={value!r}")
    return f"{'optax' if hasattr(optax, maker) else 'optax.schedules'}:{maker}({', '.join(listed)})"


def contents(function: Any) -> tuple[str, dict[str, Any]]:
    """Returns all that decides the rates of one of optax's schedules: which closure it is, and what that holds."""
    return function.__qualname__, _held(function)


def _held(function: Any) -> dict[str, Any]:
    """Returns the values that a function has closed over. `inspect.getclosurevars` fails where one is unset."""
    held = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            held[name] = _plain(cell.cell_contents)
    return held


def _plain(value: Any) -> Any:
    """Returns the value with Python's numbers for NumPy's and JAX's, and with tuples for lists."""
    if isinstance(value, np.generic | np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        value = value.tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value
