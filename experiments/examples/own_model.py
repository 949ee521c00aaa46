"""A MuJoCo model of your own: a two-link arm that reaches for a point.

python experiments/examples/own_model.py
"""

from pathlib import Path

import jax.numpy as jnp

import jaxrl


class Reach(jaxrl.MujocoTask):
    model_file = Path(__file__).with_name("arm.xml")
    reads = ("site_xpos",)
    substeps = 2

    goal_x: float = 0.0
    goal_y: float = 0.4
    max_episode_steps: int = 50

    def observe(self, data):
        return jnp.concatenate([data.qpos, data.qvel])

    def reward(self, before, action, after):
        offset = after.site_xpos[0, :2] - jnp.array([self.goal_x, self.goal_y])
        return {"distance": -jnp.linalg.norm(offset), "effort": -0.01 * jnp.sum(action**2)}


if __name__ == "__main__":
    result = jaxrl.Trainer(Reach(), jaxrl.PPO(gamma=0.9), total_steps=300_000).run()
    print("return:", result.summary["members"][0]["eval_return"])
