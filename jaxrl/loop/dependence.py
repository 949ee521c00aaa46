"""Finds the float settings of an algorithm or an env that have no effect, by following the data through a trace."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr_consts

from jaxrl.envs import actions
from jaxrl.envs.base import Env
from jaxrl.envs.batched import AutoReset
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


def unread_by_env(env: Env, device: Any) -> set[str]:
    """Returns the keys, such as `env.reset_noise_scale`, on which nothing that a JAX env gives depends."""

    def episode(holder: dict[str, Env]) -> Any:
        envs, key = AutoReset(holder["env"], 1), jax.random.key(0)
        action = jnp.zeros_like(actions.type_of(env.action_space))[None]
        return (state := envs.reset(key)), envs.step(key, state, action)

    return _unread(episode, {"env": env}, device, "env.")


def _unread(function: Any, argument: Any, device: Any, prefix: str = "algo.") -> set[str]:
    with on(device):
        traced = jax.make_jaxpr(function)(argument).jaxpr
    is_read = dce_jaxpr_consts(traced, [True] * len(traced.outvars))[2]
    return {name for name, read in zip(named(argument), is_read, strict=True) if name.startswith(prefix) and not read}
