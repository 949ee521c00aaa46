"""Jumanji's envs that have one reward."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import internal
from jaxrl.config.options import call_with
from jaxrl.config.registry import import_module
from jaxrl.envs.adapters import foreign
from jaxrl.envs.base import Env, TimeStep
from jaxrl.networks.policy_network import MASK

_MOST_ONE_HOT = 128
"""A discrete observation with more values, such as a count of steps, is taken as a number."""


@dataclasses.dataclass(frozen=True, eq=False)
class _Source:
    env: Any
    observation_space: spaces.Space
    action_space: spaces.Space
    joint: tuple[int, ...]
    """If the mask has a flag for each combination of an action's entries, this has their sizes."""


class JumanjiEnv(Env):
    """Where a mask allows or forbids whole combinations of an action's entries, each combination is one action."""

    source: _Source = internal()

    @property
    def observation_space(self) -> spaces.Space:
        return self.source.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self.source.action_space

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state, first = self.source.env.reset(jax.random.key_data(key))
        return state, _obs(first)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        env, joint = self.source.env, self.source.joint
        action = jnp.stack(jnp.unravel_index(action, joint)) if joint else action
        state, after = env.step(state, jnp.asarray(action, env.action_spec.dtype))
        ends = after.last() & (after.discount == 0), after.last() & (after.discount != 0)
        return state, TimeStep(_obs(after), after.reward, *ends, foreign.metrics(after.extras or {}))


def make(name: str, options: Mapping[str, Any]) -> JumanjiEnv:
    """Makes `jumanji/ID`. Each option is an argument of the env's class."""
    jumanji = import_module("jumanji", f"env 'jumanji/{name}'", also_here=False)
    if name not in (known := sorted(jumanji.registered_environments())):
        raise unknown("env", f"jumanji/{name}", [f"jumanji/{one}" for one in known])
    env = jumanji.make(name)
    return of_object(call_with(functools.partial(jumanji.make, name), options, type(env)) if options else env, {})


def of_object(env: Any, options: Mapping[str, Any]) -> JumanjiEnv:
    foreign.refuse_settings(options)
    while type(env).__name__ in ("AutoResetWrapper", "VmapWrapper", "VmapAutoResetWrapper"):  # A run does both.
        env = env._env
    first = foreign.first_shapes(lambda key: env.reset(jax.random.key_data(key))[1])
    if first.reward.shape:
        raise ConfigError(
            f"{type(env).__name__} has a reward for each of several agents, and jaxrl trains one policy on one reward:"
            " to train them as a team, put it in jumanji.wrappers.MultiToSingleWrapper"
        )
    space, spec = foreign.space_of(jax.eval_shape(_obs, first)), env.action_spec
    for name, part in space.items() if isinstance(space, spaces.Dict) else ():
        count = getattr(getattr(env.observation_spec, name, None), "num_values", math.inf)
        if part.shape == () and count <= _MOST_ONE_HOT:
            space[name] = spaces.Discrete(int(count))  # type: ignore[index]
    low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
    if not np.issubdtype(spec.dtype, np.integer):
        return JumanjiEnv(source=_Source(env, space, spaces.Box(low, high, spec.shape), ()))
    sizes, mask = high.astype(int) - low + 1, getattr(first.observation, MASK, None)
    if mask is not None and spec.shape and mask.shape[:-1] == spec.shape and np.ptp(sizes) == 0:
        sizes = np.minimum(sizes, mask.shape[-1])  # Each entry has a row of flags. One spec has a choice too many.
    elif mask is not None and spec.shape and mask.shape == tuple(sizes):
        return JumanjiEnv(source=_Source(env, space, spaces.Discrete(mask.size), mask.shape))
    actions = spaces.MultiDiscrete(sizes, start=low) if spec.shape else spaces.Discrete(int(sizes), start=int(low))
    return JumanjiEnv(source=_Source(env, space, actions, ()))


def _obs(timestep: Any) -> Any:
    obs = foreign.plain(timestep.observation)
    return obs | {MASK: obs[MASK].ravel()} if isinstance(obs, dict) and MASK in obs else obs
