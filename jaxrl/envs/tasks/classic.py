"""Gymnasium's classic control tasks, with gymnax's dynamics."""

from jaxrl.envs.adapters.gymnax import GymnaxTask


class CartPole(GymnaxTask):
    """Push a cart left or right to keep its pole within 12° of upright. Each step earns 1."""

    id = "CartPole-v1"
    max_episode_steps: int = 500


class Acrobot(GymnaxTask):
    """Swing the tip of two links above a line, with three torques at the elbow. Each step before that costs 1."""

    id = "Acrobot-v1"
    max_episode_steps: int = 500


class Pendulum(GymnaxTask):
    """Swing a pendulum up and hold it, with a torque that is too weak to lift it. Angle, speed and torque cost."""

    id = "Pendulum-v1"
    max_episode_steps: int = 200


class MountainCar(GymnaxTask):
    """Rock a weak car out of a valley, with three pushes. Each step costs 1."""

    id = "MountainCar-v0"
    max_episode_steps: int = 200
