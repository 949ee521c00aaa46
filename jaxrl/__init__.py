"""jaxrl: reinforcement learning with the env, the rollout and the update in one compiled step.

The names in `__all__` are the public interface. They load on first use, so importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["PPO", "ConfigError", "Env", "TimeStep", "Trainer", "load"]

if TYPE_CHECKING:
    from jaxrl.algorithms.ppo import PPO
    from jaxrl.config.errors import ConfigError
    from jaxrl.envs.base import Env, TimeStep
    from jaxrl.runs.policies import load
    from jaxrl.trainer import Trainer

_HOMES = {
    "PPO": "jaxrl.algorithms.ppo",
    "ConfigError": "jaxrl.config.errors",
    "Env": "jaxrl.envs.base",
    "TimeStep": "jaxrl.envs.base",
    "Trainer": "jaxrl.trainer",
    "load": "jaxrl.runs.policies",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
