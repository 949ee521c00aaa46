"""Sizes PPO's `fast` preset for a robot, from its observations, its actions and its step."""

from typing import NamedTuple

from jaxrl.config.sources import Flat

_WIDER_ON_AN_ACCELERATOR = 16


class Robot(NamedTuple):
    """A MuJoCo task with continuous actions and no images."""

    observations: int
    actions: int
    seconds: float
    """How long one action is held."""


def sized(robot: Robot) -> Flat:
    # A robot with many joints is judged by what happens within a stride. One with few has to swing, reach or balance.
    seconds, fewest_steps = (0.6, 33) if robot.actions >= 12 else (min(8 / robot.actions, 2), 50)
    horizon = min(max(seconds / robot.seconds, fewest_steps), 333)
    rollout_steps = 16 if horizon <= 50 else 32
    return {
        "total_steps": 500_000 * min(max(robot.actions, 6), 16),
        "algo.gamma": round(1 - 1 / horizon, 3),
        "algo.rollout_steps": rollout_steps,
        "algo.batch_size": 32 * rollout_steps,
        "algo.hidden": [64, 64] if robot.observations <= 300 else [128, 64],
        # With more actions, the reward says less of each, and a bonus makes their spread run away sooner.
        "algo.entropy_coef": round(min(0.15 / robot.actions, 0.012), 4),
    }


def widened(values: Flat) -> Flat:
    """Returns a CPU's values for a GPU or TPU, where a step takes about as long for thousands of envs as for one.

    The run has as many gradient steps as on a CPU, each on more samples.
    """
    sizes = "num_envs", "algo.batch_size", "total_steps"
    return values | {key: _WIDER_ON_AN_ACCELERATOR * int(values[key]) for key in sizes}
