"""Puts any env into the wrapper for `env.frame_stack` and `env.action_repeat`, and takes it out again."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import internal, parse_all, settings_of
from jaxrl.config.settings import WrapperSettings
from jaxrl.envs.adapters.gymnasium.host import Host
from jaxrl.envs.adapters.gymnasium.host_env import HostEnv
from jaxrl.envs.wrappers.host_wrapper import HostWrapper, make_wrapped
from jaxrl.envs.wrappers.jax_wrapper import Wrapped, bare
from jaxrl.envs.wrappers.stacking import Stacking

NAMES = tuple(settings_of(WrapperSettings))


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
        return bare(env), {}
    return bare(env.inner), {name: value for name, value in dataclasses.asdict(env.wrapping).items() if value != 1}


def wrap(env: Any, values: Mapping[str, Any]) -> Any:
    """Returns the env with these values of the two settings. If it is wrapped already, it keeps the other's."""
    env, earlier = taken_apart(env)
    wrapping = WrapperSettings(**earlier | parse_all("env.", WrapperSettings, values))
    if wrapping == WrapperSettings():
        return env
    if not isinstance(env, HostEnv):
        return Wrapped(inner=env, wrapping=wrapping)
    if env.host.pool_size:
        raise ConfigError(
            "env.frame_stack and env.action_repeat cannot wrap a vector env: use its own settings for those"
        )
    make, example = functools.partial(make_wrapped, env.host.make, wrapping), HostWrapper(env.host.example, wrapping)
    return WrappedOnHost(host=Host(make, example, env.host.worker_count), inner=env, wrapping=wrapping)
