"""Gives every env the settings `env.frame_stack` and `env.action_repeat`, unless it has its own of those names."""

import dataclasses
import difflib
import functools
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import internal, parse_all, settings_of
from jaxrl.config.settings import WrapperSettings
from jaxrl.envs.adapters.gymnasium.host import Host
from jaxrl.envs.adapters.gymnasium.host_env import HostEnv
from jaxrl.envs.wrappers.host_wrapper import HostWrapper, make_wrapped
from jaxrl.envs.wrappers.jax_wrapper import Wrapped
from jaxrl.envs.wrappers.stacking import Stacking

_NAMES = tuple(settings_of(WrapperSettings))
_Made = tuple[Any, dict[str, Any]]


class WrappedOnHost(HostEnv):
    """A Gymnasium env whose instances are each in a `HostWrapper`. `inner` is the same env without that."""

    inner: HostEnv = internal()
    wrapping: WrapperSettings = internal()

    @property
    def stacking(self) -> Stacking:
        return Stacking.create(self.inner.observation_space, self.wrapping.frame_stack)


def taken_apart(env: Any) -> tuple[Any, dict[str, int]]:
    """Returns the env as it was before it was wrapped, and each of our two settings that is not 1."""
    if not isinstance(env, Wrapped | WrappedOnHost):
        return env, {}
    return env.inner, {name: value for name, value in dataclasses.asdict(env.wrapping).items() if value != 1}


def made_with(make: Callable[[Mapping[str, Any]], _Made], values: Mapping[str, Any]) -> _Made:
    """Calls `make(values)` for an env and its stored settings, and wraps the env for our settings that it refuses.

    The env is offered each setting first. `loading.swallowed` tells whether one with `**kwargs` had a use for it.
    """
    own, refused = dict(values), {}
    while True:
        try:
            env, stored = make(own)
            break
        except ConfigError as error:
            name = error.unknown_setting.removeprefix("env.")
            if name in _NAMES and name in own:
                refused[name] = own.pop(name)
            elif name in own and difflib.get_close_matches(name, _NAMES, cutoff=0.8):
                raise unknown("setting", f"env.{name}", [f"env.{ours}" for ours in _NAMES]) from None
            else:
                raise
    if not refused:
        return env, stored
    env, earlier = taken_apart(env)
    env = _wrapped(env, WrapperSettings(**earlier | parse_all("env.", WrapperSettings, refused)))
    return env, stored | {name: value for name, value in taken_apart(env)[1].items() if name in refused}


def _wrapped(env: Any, wrapping: WrapperSettings) -> Any:
    if wrapping == WrapperSettings():
        return env
    if not isinstance(env, HostEnv):
        return Wrapped(inner=env, wrapping=wrapping)
    make, example = functools.partial(make_wrapped, env.host.make, wrapping), HostWrapper(env.host.example, wrapping)
    return WrappedOnHost(host=Host(make, example, env.host.worker_count), inner=env, wrapping=wrapping)
