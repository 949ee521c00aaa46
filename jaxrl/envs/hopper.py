"""Gymnasium's Hopper-v5."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium import spaces

from jaxrl.config.fields import setting
from jaxrl.envs.base import TimeStep
from jaxrl.envs.mujoco_task import MujocoTask, gymnasium_model
from jaxrl.physics.base import PhysicsState


class HopperState(struct.PyTreeNode):
    physics: PhysicsState
    """`qpos[0]` is always 0: far from the origin, float32 would lose the contacts' precision."""
    x: jax.Array
    """The distance from the origin."""
    steps: jax.Array


class Hopper(MujocoTask):
    """Hop forward on one leg without falling. It sees 5 positions and 6 velocities, and sets 3 torques."""

    forward_reward_weight: float = setting(1.0, "reward for each m/s of forward speed")
    ctrl_cost_weight: float = setting(1e-3, "cost of the squared action", minimum=0)
    healthy_reward: float = setting(1.0, "reward for each step that ends upright")
    reset_noise_scale: float = setting(5e-3, "half-width of the uniform noise on the start state", minimum=0)
    terminate_when_unhealthy: bool = setting(True, "end the episode on a fall")
    max_episode_steps: int = setting(1000, "the time limit", minimum=1)

    @property
    def model_file(self) -> Path:
        return gymnasium_model("hopper")

    @property
    def substeps(self) -> int:
        return 4

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (11,))

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-1, 1, (3,))

    def reset(self, key: jax.Array) -> tuple[HopperState, jax.Array]:
        rest = self.physics.rest()
        noise = self.reset_noise_scale * jax.random.uniform(key, (2, 6), jnp.float32, minval=-1, maxval=1)
        physics = rest._replace(qpos=rest.qpos + noise[0], qvel=noise[1])
        return HopperState(_centred(physics), physics.qpos[0], jnp.int32(0)), _observe(physics)

    def step(self, key: jax.Array, state: HopperState, action: jax.Array) -> tuple[HopperState, TimeStep]:
        physics = self.physics.step(state.physics, action)
        advance, height, angle = physics.qpos[:3]
        in_range = jnp.abs(jnp.concatenate([physics.qpos[2:], physics.qvel])) < 100
        healthy = (height > 0.7) & (jnp.abs(angle) < 0.2) & in_range.all()
        rewards = {
            "reward_forward": self.forward_reward_weight * advance / self.physics.dt,
            "reward_survive": self.healthy_reward * healthy,
            "reward_ctrl": -self.ctrl_cost_weight * jnp.sum(jnp.square(action)),
        }
        state = HopperState(_centred(physics), state.x + advance, state.steps + 1)
        return state, TimeStep(
            obs=_observe(physics),
            reward=jnp.asarray(sum(rewards.values())),
            terminated=~healthy & self.terminate_when_unhealthy,
            truncated=state.steps >= self.max_episode_steps,
            metrics=rewards,
        )


def _observe(physics: PhysicsState) -> jax.Array:
    return jnp.concatenate([physics.qpos[1:], jnp.clip(physics.qvel, -10, 10)])


def _centred(physics: PhysicsState) -> PhysicsState:
    return physics._replace(qpos=jnp.where(np.arange(6) == 0, 0, physics.qpos))
