"""gymnax's envs. Importing gymnax takes seconds, so that waits until one is used."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import unknown
from jaxrl.config.fields import Rule, Setting, internal, setting
from jaxrl.config.options import call_with
from jaxrl.envs.base import Env, TimeStep


class _Gymnax(Env):
    @abc.abstractmethod
    def _source(self) -> tuple[Any, Any]:
        """gymnax's env and its parameters."""

    @property
    def observation_space(self) -> spaces.Space:
        env, params = self._source()
        space = _space(env.observation_space, params)
        # MinAtar's pixels are 0 or 1. As bytes they take a quarter of the room in a replay buffer.
        return spaces.Box(0, 1, space.shape, np.uint8) if env.name.endswith("MinAtar") else space

    @property
    def action_space(self) -> spaces.Space:
        env, params = self._source()
        return _space(env.action_space, params)

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        env, params = self._source()
        obs, state = env.reset_env(key, params)
        return state, obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        env, params = self._source()
        # gymnax's `step` would reset by itself; `step_env` is the bare transition.
        obs, state, reward, terminated, _ = env.step_env(key, state, action, params)
        return state, TimeStep(obs, jnp.reshape(reward, ()), terminated, env.is_truncated(state, params))


class GymnaxTask(_Gymnax):
    """A gymnax env that has a short name."""

    id: ClassVar[str]
    max_episode_steps: int = setting(500, "the time limit", minimum=1)

    def _source(self) -> tuple[Any, Any]:
        env, params = _default(self.id)
        return env, params.replace(max_steps_in_episode=self.max_episode_steps)


@dataclasses.dataclass(frozen=True, eq=False)
class _Source:
    env: Any
    params: Any
    defaults: dict[str, Any]
    """The usual value of each number or flag that was given another."""
    overridden: tuple[str, ...]
    """The option that was given under both its names, by the name that lost."""


class GymnaxEnv(_Gymnax):
    """The env that `gymnax/ID` stands for."""

    source: _Source = internal()

    def idle_settings(self) -> dict[str, str]:
        """A parameter has no effect if the env is the same program with its default."""
        env, params, defaults = self.source.env, self.source.params, self.source.defaults
        idle = dict.fromkeys(self.source.overridden, "beside the other name of the time limit: remove one")
        for name, default in defaults.items():
            if _program(env, params) == _program(env, params.replace(**{name: default})):
                idle[name] = "since gymnax's env never reads it: remove it"
        return idle

    def _source(self) -> tuple[Any, Any]:
        return self.source.env, self.source.params


def make(name: str, options: dict[str, Any]) -> GymnaxEnv:
    """Makes `gymnax/ID`. Each option is a field of the env's parameters, or else an argument of its class."""
    import gymnax

    if name not in gymnax.registered_envs:
        raise unknown("env", f"gymnax/{name}", [f"gymnax/{known}" for known in gymnax.registered_envs])
    env, params = _default(name)
    fields = {field.name: field.name for field in dataclasses.fields(params)}
    fields["max_episode_steps"] = "max_steps_in_episode"
    if arguments := {key: value for key, value in options.items() if key not in fields}:
        env, params = call_with(functools.partial(gymnax.make, name), arguments, declared_by=type(env), also=fields)
    changes = {fields[key]: _like(getattr(params, fields[key]), key, options[key]) for key in options if key in fields}
    usual = {name: getattr(params, name) for name in changes}
    defaults = {name: one for name, one in usual.items() if type(one) in (bool, int, float) and one != changes[name]}
    limits = [key for key in options if fields.get(key) == "max_steps_in_episode"]
    return GymnaxEnv(source=_Source(env, params.replace(**changes), defaults, tuple(limits[:-1])))


def _program(env: Any, params: Any) -> tuple[Any, ...]:
    """Returns all that decides what an env does with these parameters."""
    made = GymnaxEnv(source=_Source(env, params, {}, ()))

    def first_step(key: jax.Array) -> Any:
        state, obs = made.reset(key)
        return obs, made.step(key, state, env.action_space(params).sample(key))

    traced = jax.make_jaxpr(first_step)(jax.random.key(0))
    constants = [np.asarray(one).tobytes() for one in traced.consts]
    return str(traced.jaxpr), constants, made.observation_space, made.action_space


def _like(default: Any, key: str, value: Any) -> Any:
    if type(default) in (bool, int, float):
        return Setting(type(default), default, Rule()).parse(f"env.{key}", value)
    return jnp.asarray(value)


@functools.cache
def _default(name: str) -> tuple[Any, Any]:
    import gymnax

    with jax.core.eval_context(), jax.enable_x64(False):  # The first use may come from inside someone's trace.
        return gymnax.make(name)


def _space(describe: Callable[[Any], Any], params: Any) -> spaces.Space:
    from gymnax.environments.spaces import gymnax_space_to_gym_space

    with jax.core.eval_context():
        return gymnax_space_to_gym_space(describe(params))
