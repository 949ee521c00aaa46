"""What our MuJoCo tasks are made of, for writing your own. docs/own-envs.md shows how the parts fit together."""

from jaxrl.envs.mujoco import toolkit
from jaxrl.envs.mujoco.toolkit import *  # noqa: F403
from jaxrl.envs.tasks.go1 import Go1Flat, Go1Rough
from jaxrl.envs.tasks.isaac_lab.g1 import G1Flat
from jaxrl.envs.tasks.isaac_lab.g1_rough import G1Rough
from jaxrl.envs.tasks.legged.track import Track
from jaxrl.envs.tasks.legged.walk import Walk

__all__ = ["G1Flat", "G1Rough", "Go1Flat", "Go1Rough", "Track", "Walk"]
__all__ += toolkit.__all__
