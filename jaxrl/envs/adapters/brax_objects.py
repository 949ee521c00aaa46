"""Env objects with brax's interface, which Playground's have too. They run on their own physics, as they are."""

import copy
import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnasium import spaces

from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import internal, parse_all, setting
from jaxrl.envs.adapters import foreign
from jaxrl.envs.base import Env, TimeStep
from jaxrl.envs.wrappers.jax_wrapper import repeated

_DONE_BY_A_RUN = ("AutoResetWrapper", "BraxAutoResetWrapper", "VmapWrapper", "EvalWrapper")
_USUAL = {"episode_length": 1000, "action_repeat": 1}
_ON_OUR_PHYSICS = {"brax": "brax/NAME", "mujoco_playground": "playground/NAME"}


class State(struct.PyTreeNode):
    inner: Any
    steps: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class _Source:
    env: Any
    obs: Any
    """The shapes of an observation."""
    repeats: int


class BraxObject(Env):
    """Its actions lie in ±1, and its metrics are the state's."""

    source: _Source = internal()
    max_episode_steps: int = setting(1000, "the time limit", minimum=1)

    @property
    def observation_space(self) -> spaces.Space:
        return foreign.space_of(self.source.obs)

    @property
    def action_space(self) -> spaces.Space:
        return spaces.Box(-1, 1, (self.source.env.action_size,))

    @property
    def dt(self) -> float:
        """The seconds that one step covers."""
        env = self.source.env
        return float(env.dt) * self.source.repeats * getattr(env, "action_repeat", 1)

    @property
    def _step_counter(self) -> tuple[type, int] | None:
        return (State, self.max_episode_steps) if hasattr(self.source.env, "dt") else None

    @property
    def _preset_name(self) -> str | None:
        obs = self.source.obs
        return "privileged-state" if isinstance(obs, dict) and obs.keys() == {"state", "privileged_state"} else None

    def reset(self, key: jax.Array) -> tuple[State, Any]:
        state = self.source.env.reset(jax.random.key_data(key))
        return State(state, jnp.int32(0)), foreign.plain(state.obs)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, TimeStep]:
        inner, timestep = repeated(self, self._one_step, self.source.repeats, key, state.inner, action)
        truncated = timestep.truncated | (state.steps + 1 >= self.max_episode_steps)
        return State(inner, state.steps + 1), timestep.replace(truncated=truncated)

    def _one_step(self, _: jax.Array, before: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        after = self.source.env.step(jax.tree.map(lambda leaf: leaf, before), action)  # It writes into dictionaries.
        truncated, metrics = jnp.asarray(after.info.get("truncation", 0) > 0), foreign.metrics(after.metrics)
        timestep = TimeStep(foreign.plain(after.obs), after.reward, (after.done > 0) & ~truncated, truncated, metrics)
        return after.replace(metrics={name: after.metrics[name] for name in before.metrics}), timestep


def of_object(env: Any, options: Mapping[str, Any]) -> BraxObject:
    """The time limit is that of an `EpisodeWrapper` or of Playground's config, and 1,000 steps without either."""
    foreign.refuse_settings(options, "max_episode_steps")
    env = _for_one_episode(env)
    config = {} if hasattr(env, "episode_length") else getattr(env, "_config", {})
    length, repeats = (getattr(env, key, config.get(key, usual)) for key, usual in _USUAL.items())
    if hasattr(env, "episode_length") and options:
        raise ConfigError("env.max_episode_steps would be a second time limit: give the env's episode_length instead")
    if getattr(env, "backend", "mjx") != "mjx" and not _runs_on_this_mujoco(env):
        raise ConfigError(f"brax's back end {env.backend} fails with this MuJoCo: make the env with backend='mjx'")
    if name := _ON_OUR_PHYSICS.get(type(getattr(env, "unwrapped", env)).__module__.partition(".")[0]):
        warnings.warn(f"this env runs on its own physics: env={name} runs on ours, faster on a CPU", stacklevel=1)
    obs = foreign.first_shapes(lambda key: foreign.plain(env.reset(jax.random.key_data(key)).obs))
    limit = {"max_episode_steps": -(-length // repeats)} | parse_all("env.", BraxObject, options)
    return BraxObject(source=_Source(env, obs, repeats if config else 1), **limit)


def _runs_on_this_mujoco(env: Any) -> bool:
    try:
        foreign.first_shapes(lambda key: env.step(env.reset(jax.random.key_data(key)), jnp.zeros(env.action_size)))
    except AttributeError as error:
        return "MjModel" not in str(error)
    return True


def _for_one_episode(env: Any) -> Any:
    """Returns the env without the wrappers that batch and reset it. Any other wrapper stays."""
    if (name := type(env).__name__).endswith("DomainRandomizationVmapWrapper"):
        raise ConfigError(f"{name} makes a fixed batch, and a run batches envs itself: give the env inside it")
    if name in _DONE_BY_A_RUN:
        return _for_one_episode(env.env)
    if "env" in vars(env):
        env = copy.copy(env)
        env.env = _for_one_episode(env.env)
    return env
