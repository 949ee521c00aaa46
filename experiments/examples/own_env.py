"""An env of your own, in JAX: steer a puck to a goal.

python experiments/examples/own_env.py
"""

import jax
import jax.numpy as jnp
from gymnasium import spaces

import jaxrl


class Puck(jaxrl.Env):
    """The observation is the offset from the goal, and the velocity."""

    drag: float = 0.2
    time_limit: int = 40

    observation_space = spaces.Box(-10, 10, (4,))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, key):
        obs = jnp.concatenate([jax.random.uniform(key, (2,), minval=-1, maxval=1), jnp.zeros(2)])
        return (obs, 0), obs

    def step(self, key, state, action):
        obs, time = state
        velocity = (1 - self.drag) * obs[2:] + 0.05 * action
        obs = jnp.concatenate([obs[:2] + velocity, velocity])
        distance = jnp.linalg.norm(obs[:2])
        return (obs, time + 1), jaxrl.TimeStep(
            obs, -distance, terminated=distance < 0.1, truncated=time + 1 >= self.time_limit
        )


if __name__ == "__main__":
    result = jaxrl.Trainer(Puck(), total_steps=100_000).run()
    print("return:", result.summary["members"][0]["eval_return"])
