"""MuJoCo Playground's tasks, unchanged, on our physics back ends.

| file | job |
|---|---|
| `library` | Imports a private copy of Playground, which has `stand_ins` for MJX and finds its `meshes` our way. |
| `settings` | Turns `env.KEY` into a task's config. |
| `task` | Calls a task's `reset` and `step`, and finds by `dataflow` what they need of the physics and of the state. |
| `env` | Is the `Env`, with its time limit. |
"""

from jaxrl.envs.adapters.playground.env import make, settings_of_task

UNLEARNED = {
    "AcrobotSwingup", "AcrobotSwingupSparse", "AeroCubeRotateZAxis", "AlohaHandOver", "AlohaSinglePegInsertion",
    "ApolloJoystickFlatTerrain", "BerkeleyHumanoidJoystickRoughTerrain", "CartpoleSwingupSparse",
    "G1JoystickFlatTerrain", "G1JoystickRoughTerrain", "Go1Footstand", "Go1Getup",
    "Go1Handstand", "Go1JoystickRoughTerrain", "H1JoystickGaitTracking", "HopperHop", "HumanoidRun", "HumanoidStand",
    "HumanoidWalk", "LeapCubeReorient", "Op3Joystick", "PandaRobotiqPushCube",
    "SpotJoystickGaitTracking", "SwimmerSwimmer6", "T1JoystickFlatTerrain", "T1JoystickRoughTerrain",
}  # fmt: skip
"""The tasks that PPO's `fast` preset does not learn on a CPU, by the measures of experiments/playground_tasks.py."""

__all__ = ["UNLEARNED", "make", "settings_of_task"]
