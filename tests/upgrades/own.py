"""A user's classes as they were written for format 3. Do not change them: tests/stored/format-3-own names them."""

from typing import Any

import mujoco

import jaxrl
from jaxrl import tasks

PINCER = """
<mujoco><worldbody>
  <body><joint name="lead" actuatorfrcrange="-.5 .5"/><geom size=".1" mass="9"/></body>
  <body pos="1 0 0"><joint name="follow"/><geom size=".1" mass="9"/></body>
</worldbody><equality><joint joint1="follow" joint2="lead"/></equality></mujoco>"""


class Pincer(jaxrl.MujocoTask):
    """Its second joint follows the first. Up to format 3 each got a motor, and now only the first does."""

    max_episode_steps: int = 10
    terrain: Any = None

    @tasks.hook
    def make_model(self):
        return tasks.add_motors(mujoco.MjSpec.from_string(PINCER), max_force=2)

    def observe(self, data):
        return data.qpos

    def reward(self, before, action, after):
        return after.qvel[0]


class Taught(jaxrl.PPO):
    teacher: Any = None
