"""jaxrl: reinforcement learning with the env, the rollout and the update in one compiled step.

The public names are those in `__all__`, `jaxrl.parts`, `jaxrl.tasks` and `jaxrl.physics`. They load on first use, so
importing costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__all__ = [  # noqa: RUF022  # Each line has one subject.
    "Trainer", "tune", "ConfigError",
    "Policy", "load", "evaluate", "export",
    "Env", "MujocoTask", "TimeStep", "check_env", "make_vec",
    "Algorithm", "PPO", "A2C", "SAC", "TD3", "DQN", "PQN", "Distill",
    "Categorical", "MultiCategorical", "Gaussian", "SquashedGaussian", "Point",
]  # fmt: skip

if TYPE_CHECKING:
    from jaxrl.algorithms.a2c import A2C
    from jaxrl.algorithms.base import Algorithm
    from jaxrl.algorithms.distill import Distill
    from jaxrl.algorithms.dqn import DQN
    from jaxrl.algorithms.policy import Policy
    from jaxrl.algorithms.ppo import PPO
    from jaxrl.algorithms.pqn import PQN
    from jaxrl.algorithms.sac import SAC
    from jaxrl.algorithms.td3 import TD3
    from jaxrl.config.errors import ConfigError
    from jaxrl.envs.base import Env, TimeStep
    from jaxrl.envs.mujoco.mujoco_task import MujocoTask
    from jaxrl.networks.distributions import Categorical, Gaussian, MultiCategorical, Point, SquashedGaussian
    from jaxrl.storage.stored import load
    from jaxrl.tools.check import check_env
    from jaxrl.tools.evaluate import evaluate
    from jaxrl.tools.export import export
    from jaxrl.tools.make_vec import make_vec
    from jaxrl.tools.tune import tune
    from jaxrl.trainer.trainer import Trainer

_MODULES = {
    "algorithms.a2c": ["A2C"],
    "algorithms.base": ["Algorithm"],
    "algorithms.distill": ["Distill"],
    "algorithms.dqn": ["DQN"],
    "algorithms.pqn": ["PQN"],
    "algorithms.policy": ["Policy"],
    "algorithms.ppo": ["PPO"],
    "algorithms.sac": ["SAC"],
    "algorithms.td3": ["TD3"],
    "config.errors": ["ConfigError"],
    "envs.base": ["Env", "TimeStep"],
    "envs.mujoco.mujoco_task": ["MujocoTask"],
    "networks.distributions": ["Categorical", "Gaussian", "MultiCategorical", "Point", "SquashedGaussian"],
    "storage.stored": ["load"],
    "tools.check": ["check_env"],
    "tools.evaluate": ["evaluate"],
    "tools.export": ["export"],
    "tools.make_vec": ["make_vec"],
    "tools.tune": ["tune"],
    "trainer.trainer": ["Trainer"],
}


def __getattr__(name: str) -> Any:
    if name in ("parts", "physics", "tasks"):
        return importlib.import_module(f"jaxrl.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"jaxrl.{module}"), name)
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", "parts", "tasks"]
