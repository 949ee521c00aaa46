"""gymnax's envs, and others with its interface. Importing gymnax takes seconds, so that waits until one is used."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import Rule, Setting, internal, setting
from jaxrl.config.options import call_with
from jaxrl.envs import actions
from jaxrl.envs.adapters import foreign
from jaxrl.envs.base import Env, TimeStep

_CLOCKS = (("timestep", "max_timesteps"), ("time", "max_steps_in_episode"))
"""The state's count of steps and the parameter that limits it: as Craftax and Kinetix name them, and as gymnax does."""
_NO_METRICS = ("discount", "terminated", "truncated", "final_observation")


class _Gymnax(Env):
    @abc.abstractmethod
    def _source(self) -> tuple[Any, Any]:
        """gymnax's env and its parameters."""

    @property
    def observation_space(self) -> spaces.Space:
        env, params = self._source()
        space = _space(env.observation_space, params)
        # MinAtar's pixels are 0 or 1. As bytes they take a quarter of the room in a replay buffer.
        return spaces.Box(0, 1, space.shape, np.uint8) if getattr(env, "name", "").endswith("MinAtar") else space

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
        obs, state, reward, done, info = env.step_env(key, state, action, params)
        return state, _timestep(obs, reward, *_endings(env, params, state, done), info)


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

    @functools.cached_property
    def first_obs(self) -> Any:
        return foreign.first_shapes(lambda key: foreign.plain(self.env.reset(key, self.params)[0]))


class GymnaxEnv(_Gymnax):
    """The env that `gymnax/ID` stands for."""

    source: _Source = internal()

    def idle_settings(self) -> dict[str, str]:
        """A parameter has no effect if the env is the same program with its default."""
        params, defaults = self.source.params, self.source.defaults
        idle = dict.fromkeys(self.source.overridden, "beside the other name of the time limit: remove one")
        for name, default in defaults.items():
            if _program(self, params) == _program(self, dataclasses.replace(params, **{name: default})):
                idle[name] = "since gymnax's env never reads it: remove it"
        return idle

    def _source(self) -> tuple[Any, Any]:
        return self.source.env, self.source.params


class GymnaxObject(GymnaxEnv):
    """Any env with gymnax's interface. Its step may have one flag for both endings, as before gymnax 1.1."""

    @property
    def observation_space(self) -> spaces.Space:
        """The observations decide, since a wrapper may change them and leave the declared space as it was."""
        found = foreign.space_of(self.source.first_obs)
        try:
            declared = super().observation_space if hasattr(self.source.env, "observation_space") else None
        except NotImplementedError:
            declared = None
        return declared if declared is not None and found.shape is not None and declared.shape == found.shape else found

    @property
    def _preset_name(self) -> str | None:
        return f"gymnax/{self.source.env.name}" if type(self.source.env).__module__.startswith("gymnax.") else None

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        env, params = self._source()
        obs, state = env.reset(key, params)
        return state, foreign.plain(obs)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        env, params = self._source()
        if _has_bare_step(type(env)):
            return super().step(key, state, action)
        obs, state, reward, terminated, *truncated, info = env.step(key, state, action, params)
        obs, final = foreign.plain((obs, info.get("final_observation", obs)))
        if jax.tree.map(jnp.shape, obs) != jax.tree.map(jnp.shape, final):
            raise ConfigError(f'{type(env).__name__} changes observations: let it change info["final_observation"] too')
        is_cut = truncated[0] if truncated else False
        obs = jax.tree.map(lambda last, usual: jnp.where(is_cut, last, usual), final, obs)
        return state, _timestep(obs, reward, terminated, is_cut, info)


def make(name: str, options: dict[str, Any]) -> GymnaxEnv:
    """Makes `gymnax/ID`. Each option is a field of the env's parameters, or else an argument of its class."""
    import gymnax

    if name not in gymnax.registered_envs:
        raise unknown("env", f"gymnax/{name}", [f"gymnax/{known}" for known in gymnax.registered_envs])
    env, params = _default(name)
    fields = fields_of(params)
    if arguments := {key: value for key, value in options.items() if key not in fields}:
        env, params = call_with(functools.partial(gymnax.make, name), arguments, declared_by=type(env), also=fields)
    return GymnaxEnv(source=_with_options(env, params, options))


def of_object(env: Any, options: Mapping[str, Any], params: Any = None) -> GymnaxObject:
    """Each option is a field of the env's parameters."""
    params = env.default_params if params is None else params
    foreign.refuse_settings(options, *fields_of(params))
    return GymnaxObject(source=_with_options(env, params, options))


def fields_of(params: Any) -> dict[str, str]:
    """Returns the field of the parameters that each option sets."""
    fields = {one.name: one.name for one in dataclasses.fields(params)} if dataclasses.is_dataclass(params) else {}
    limits = [limit for _, limit in _CLOCKS if limit in fields]
    return fields | ({"max_episode_steps": limits[0]} if limits else {})


def _with_options(env: Any, params: Any, options: Mapping[str, Any]) -> _Source:
    fields = fields_of(params)
    changes = {fields[key]: _like(getattr(params, fields[key]), key, options[key]) for key in options if key in fields}
    usual = {name: getattr(params, name) for name in changes}
    defaults = {name: one for name, one in usual.items() if type(one) in (bool, int, float) and one != changes[name]}
    limits = [key for key in options if key in fields and fields[key] == fields.get("max_episode_steps")]
    params = dataclasses.replace(params, **changes) if changes else params
    return _Source(env, params, defaults, tuple(limits[:-1]))


def _has_bare_step(cls: type) -> bool:
    """Returns whether `step` only adds a reset to `step_env`. A wrapper or a subclass with its own does more."""
    return next(("step_env" in vars(one) for one in cls.__mro__ if vars(one).keys() & {"step", "step_env"}), False)


def _endings(env: Any, params: Any, state: Any, done: jax.Array) -> tuple[Any, Any]:
    """Returns `terminated` and `truncated`. Before gymnax 1.1, `done` stood for the time limit too."""
    if hasattr(env, "is_truncated") and hasattr(params, "max_steps_in_episode"):
        return done, env.is_truncated(state, params)
    for clock, limit in _CLOCKS:
        if hasattr(state, clock) and hasattr(params, limit):
            is_late = getattr(state, clock) >= getattr(params, limit)
            return jnp.logical_and(done, ~is_late), jnp.logical_and(done, is_late)
    return done, False


def _timestep(obs: Any, reward: Any, terminated: Any, truncated: Any, info: Mapping[str, Any]) -> TimeStep:
    own = foreign.metrics({key: value for key, value in info.items() if key not in _NO_METRICS})
    return TimeStep(foreign.plain(obs), jnp.reshape(reward, ()), jnp.asarray(terminated), jnp.asarray(truncated), own)


def _program(env: GymnaxEnv, params: Any) -> tuple[Any, ...]:
    """Returns all that decides what an env does with these parameters."""
    made = env.replace(source=_Source(env.source.env, params, {}, ()))

    def first_step(key: jax.Array) -> Any:
        (state, obs), action = made.reset(key), actions.type_of(made.action_space)
        return obs, made.step(key, state, jnp.zeros(action.shape, action.dtype))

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
    with jax.core.eval_context():
        return _converted(describe(params))


def _converted(space: Any) -> spaces.Space:
    """Craftax and Kinetix have classes of their own for spaces, with the same fields as gymnax's."""
    if isinstance(space, spaces.Space):
        return space
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return spaces.Dict({key: _converted(part) for key, part in parts.items()})
    if parts is not None:
        return spaces.Tuple(map(_converted, parts))
    if hasattr(space, "number_of_dims_per_distribution"):
        return spaces.MultiDiscrete(np.array(space.number_of_dims_per_distribution))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise ConfigError(f"the env has a {type(space).__name__} as a space: use gymnax's Discrete, Box, Dict or Tuple")
    shape = tuple(np.ravel(space.shape).astype(int).tolist())
    low, high = (np.broadcast_to(np.asarray(bound, space.dtype), shape) for bound in (space.low, space.high))
    return spaces.Box(low, high, shape, np.dtype(space.dtype).type)
