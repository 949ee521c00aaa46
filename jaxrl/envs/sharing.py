"""Keeps the state that all of a member's envs share. It changes between rollouts, alike on every device."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.config.errors import ConfigError
from jaxrl.envs.base import Env, TimeStep


def first(env: Any) -> Any:
    """Returns the first shared state of an env or of the task that it wraps, or None."""
    owner = _owner(env)
    return owner and jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), owner.first_shared())


def given(env: Any, shared: Any) -> Any:
    """Returns the env with this as its `shared_state`."""
    return env if shared is None else env._with(_shared=shared)


def following(env: Any, shared: Any, steps: TimeStep) -> Any:
    """Returns the shared state after a rollout."""
    owner = _owner(given(env, shared))
    assert owner
    changed = jax.tree.map(jnp.asarray, owner.next_shared(shared, steps))
    if jax.tree.map(jnp.shape, changed) != jax.tree.map(jnp.shape, shared):
        raise ConfigError("`next_shared` must return what `first_shared` does, with the same names and shapes")
    return jax.tree.map(lambda new, old: new.astype(old.dtype), changed, shared)


def _owner(env: Any) -> Env | None:
    if not isinstance(env, Env):
        return None
    if type(env).first_shared is not Env.first_shared:
        return env
    return next(filter(None, map(_owner, env._inner_envs().values())), None)
