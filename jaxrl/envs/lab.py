"""The path that Isaac Lab's tasks had in version 0.1.0. Users' subclasses import them from here, so it stays."""

import importlib
import pkgutil
import sys

from jaxrl.envs.mujoco import terrain
from jaxrl.envs.tasks import isaac_lab

for module in pkgutil.iter_modules(isaac_lab.__path__):
    sys.modules[f"{__name__}.{module.name}"] = importlib.import_module(f"{isaac_lab.__name__}.{module.name}")
sys.modules[f"{__name__}.terrain"] = vars(isaac_lab)["terrain"] = terrain
sys.modules[__name__] = isaac_lab
