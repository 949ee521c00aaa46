"""The base of tasks that are written against the physics interface, and so run on every back end."""

import abc
from importlib import resources
from pathlib import Path

from jaxrl.config.fields import internal
from jaxrl.envs.base import Env
from jaxrl.physics import backends
from jaxrl.physics.base import Physics


class MujocoTask(Env):
    """An env with a MuJoCo model. The trainer sets `backend` from the run's `physics` setting."""

    backend: str = internal("auto")

    @property
    @abc.abstractmethod
    def model_file(self) -> Path:
        """The MJCF file."""

    @property
    @abc.abstractmethod
    def substeps(self) -> int:
        """Physics steps in one env step."""

    @property
    def physics(self) -> Physics:
        return backends.load(self.model_file, self.substeps, self.backend).physics


def gymnasium_model(name: str) -> Path:
    """The path of a model that the gymnasium package ships."""
    return Path(str(resources.files("gymnasium") / "envs" / "mujoco" / "assets" / f"{name}.xml"))
