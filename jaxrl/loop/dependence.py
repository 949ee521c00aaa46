"""Finds the float settings of an algorithm that have no effect, by following the data through the traced program."""

from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr_consts

from jaxrl.loop.programs import Start, first_state, on
from jaxrl.loop.state import TrainState, named
from jaxrl.loop.step import watched_step


def unread_in_training(state: TrainState, device: Any) -> set[str]:
    """Returns the keys, such as `algo.log_std_init`, that no iteration learns or acts by. `state` may be shapes."""

    def iteration(state: TrainState) -> Any:
        after = watched_step(state)[0]
        return after.agent, after.env_state

    return _unread(iteration, state, device)


def never_read(start: Start, device: Any) -> set[str]:
    """Returns the keys that the first state does not depend on either."""
    at_first = _unread(lambda start: first_state(start).agent, start, device)
    return at_first & unread_in_training(start.shapes(device), device)


def _unread(function: Any, argument: Any, device: Any) -> set[str]:
    with on(device):
        traced = jax.make_jaxpr(function)(argument).jaxpr
    is_read = dce_jaxpr_consts(traced, [True] * len(traced.outvars))[2]
    return {name for name, read in zip(named(argument), is_read, strict=True) if name.startswith("algo.") and not read}
