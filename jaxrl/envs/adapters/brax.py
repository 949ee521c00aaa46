"""brax's envs: their own models, observations, rewards and endings, on our physics back ends."""

import copy
import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct
from gymnasium import spaces

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import internal, setting, settings_of
from jaxrl.config.options import call_with
from jaxrl.envs.base import TimeStep
from jaxrl.envs.simulated import Simulated
from jaxrl.physics import models
from jaxrl.physics.base import Derived, PhysicsState, blank_derived, rest
from jaxrl.physics.mjx import private  # noqa: F401  It imports MJX quietly, before brax does.

# isort: split
from brax import envs as brax_envs
from brax.base import Motion, Transform

_NAMES = (
    *("ant", "halfcheetah", "hopper", "humanoid", "humanoidstandup", "inverted_pendulum"),
    *("inverted_double_pendulum", "pusher", "reacher", "swimmer", "walker2d"),
)


class _PipelineState(struct.PyTreeNode):
    """What brax's envs read of their physics."""

    physics: PhysicsState
    x: Any
    xd: Any

    @property
    def q(self) -> jax.Array:
        return self.physics.qpos

    @property
    def qd(self) -> jax.Array:
        return self.physics.qvel


@dataclasses.dataclass(frozen=True, eq=False)
class _Source:
    env: Any
    model: mujoco.MjModel


class BraxEnv(Simulated):
    """The env that `brax/NAME` stands for."""

    source: _Source = internal()
    max_episode_steps: int = setting(1000, "the time limit", minimum=1)

    reads = ("xpos", "xquat", "cvel", "subtree_com")

    def idle_settings(self) -> dict[str, str]:
        return {"debug": "since it is for brax's own physics: remove it"} if self.source.env._debug else {}

    @property
    def model(self) -> mujoco.MjModel:
        return self.source.model

    @property
    def substeps(self) -> int:
        return int(self.source.env._n_frames)

    @property
    def observation_space(self) -> spaces.Box:
        env = self._wired(lambda _: blank_derived(self.model, self.reads))  # Shapes need no physics.
        return spaces.Box(-np.inf, np.inf, jax.eval_shape(env.reset, jax.random.key(0)).obs.shape)

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-1, 1, (self.model.nu,))

    def reset(self, key: jax.Array) -> tuple[Any, jax.Array]:
        state = self._wired(self.physics.derive).reset(key)
        return (state, jnp.int32(0)), state.obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        before, steps = state[0], state[1] + 1
        # brax's envs write into the dictionary of metrics that they are given.
        after = self._wired(self.physics.derive).step(before.replace(metrics=dict(before.metrics)), action)
        after = after.replace(done=jnp.float32(after.done))
        timestep = TimeStep(after.obs, after.reward, after.done > 0, steps >= self.max_episode_steps, after.metrics)
        return (after.replace(metrics=before.metrics), steps), timestep

    def pose(self, state: Any) -> dict[str, jax.Array]:
        """Returns the fields of MjData that a render of the state needs."""
        return {"qpos": state[0].pipeline_state.q}

    def _wired(self, derive: Any) -> Any:
        """Returns a copy of brax's env whose two calls to the physics go to our back end."""

        def start(q: jax.Array, qd: jax.Array) -> _PipelineState:
            physics = rest(self.model)._replace(qpos=q, qvel=qd)
            return self._pipeline_state(physics, derive(physics))

        env = copy.copy(self.source.env)
        env.pipeline_init = start
        env.pipeline_step = lambda state, action: self._pipeline_state(*self.physics.step(state.physics, action))
        return env

    def _pipeline_state(self, physics: PhysicsState, derived: Derived) -> _PipelineState:
        """Converts our state to brax's. It wants each body's own velocity, where MuJoCo's is at the tree's centre."""
        position, spin, speed = derived["xpos"][1:], derived["cvel"][1:, :3], derived["cvel"][1:, 3:]
        arm = position - derived["subtree_com"][self.model.body_rootid[1:]]
        motion = Motion(ang=spin, vel=speed + jnp.cross(spin, arm))
        return _PipelineState(physics, Transform(pos=position, rot=derived["xquat"][1:]), motion)


def make(name: str, options: dict[str, Any]) -> BraxEnv:
    """Makes `brax/NAME`. Each option is either the time limit or an argument of the env's class."""
    if name not in _NAMES:
        raise unknown("env", f"brax/{name}", [f"brax/{known}" for known in _NAMES])
    if "backend" in options:
        raise ConfigError("brax's envs run on our physics: choose it with physics=, not env.backend=")
    limit = settings_of(BraxEnv)["max_episode_steps"]
    steps = limit.parse("env.max_episode_steps", options.get("max_episode_steps", limit.default))
    arguments = {key: value for key, value in options.items() if key != "max_episode_steps"}
    arguments["backend"] = "generalized" if name == "swimmer" else "mjx"  # The swimmer accepts no other name.
    with warnings.catch_warnings(), models.quietly(), jax.enable_x64(False):
        warnings.filterwarnings("ignore", "Brax System")  # That its pipelines are not maintained.
        env = call_with(brax_envs._envs[name], arguments, also=["max_episode_steps"])
    model = copy.copy(env.sys.mj_model)
    # brax leaves MJX's part of its model on the first host's device. Of that part, its envs read only the time step.
    env.sys = env.sys.tree_replace({"opt.timestep": jnp.float32(model.opt.timestep)})
    model.opt.disableflags = int(env.sys.opt.disableflags)
    # brax stops the solver after a few iterations. `simd` always solves exactly, and the back ends should agree.
    model.opt.iterations = 100
    return BraxEnv(source=_Source(env, model), max_episode_steps=steps)
