"""jaxrl: reinforcement learning with the env, the rollout and the update in one compiled step.

The names in `__all__` are the public interface. They load on first use, so importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "A2C",
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "Algorithm",
    "Categorical",
    "ConfigError",
    "Env",
    "Gaussian",
    "MujocoTask",
    "MultiCategorical",
    "Point",
    "Policy",
    "SquashedGaussian",
    "TimeStep",
    "Trainer",
    "check_env",
    "evaluate",
    "export",
    "load",
]

if TYPE_CHECKING:
    from jaxrl.algorithms.a2c import A2C
    from jaxrl.algorithms.base import Algorithm
    from jaxrl.algorithms.dqn import DQN
    from jaxrl.algorithms.policy import Policy
    from jaxrl.algorithms.ppo import PPO
    from jaxrl.algorithms.sac import SAC
    from jaxrl.algorithms.td3 import TD3
    from jaxrl.config.errors import ConfigError
    from jaxrl.envs.base import Env, TimeStep
    from jaxrl.envs.mujoco_task import MujocoTask
    from jaxrl.networks.distributions import Categorical, Gaussian, MultiCategorical, Point, SquashedGaussian
    from jaxrl.storage.stored import load
    from jaxrl.tools.check import check_env
    from jaxrl.tools.evaluate import evaluate
    from jaxrl.tools.export import export
    from jaxrl.trainer.trainer import Trainer

_HOMES = {
    "A2C": "jaxrl.algorithms.a2c",
    "DQN": "jaxrl.algorithms.dqn",
    "PPO": "jaxrl.algorithms.ppo",
    "SAC": "jaxrl.algorithms.sac",
    "TD3": "jaxrl.algorithms.td3",
    "Algorithm": "jaxrl.algorithms.base",
    "Policy": "jaxrl.algorithms.policy",
    "Categorical": "jaxrl.networks.distributions",
    "Gaussian": "jaxrl.networks.distributions",
    "MultiCategorical": "jaxrl.networks.distributions",
    "Point": "jaxrl.networks.distributions",
    "SquashedGaussian": "jaxrl.networks.distributions",
    "ConfigError": "jaxrl.config.errors",
    "Env": "jaxrl.envs.base",
    "MujocoTask": "jaxrl.envs.mujoco_task",
    "TimeStep": "jaxrl.envs.base",
    "Trainer": "jaxrl.trainer.trainer",
    "check_env": "jaxrl.tools.check",
    "evaluate": "jaxrl.tools.evaluate",
    "export": "jaxrl.tools.export",
    "load": "jaxrl.storage.stored",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
