"""The base of envs that run on our physics back ends."""

import abc
from typing import ClassVar

import mujoco

from jaxrl.config.fields import internal
from jaxrl.envs.base import Env
from jaxrl.physics import backends
from jaxrl.physics.base import Physics


class Simulated(Env):
    """An env with a MuJoCo model. The trainer sets `backend` from the run's `physics` setting."""

    backend: str = internal("auto")

    reads: ClassVar[tuple[str, ...]] = ()
    """The fields of MjData that the env needs beside `qpos`, `qvel` and `act`."""

    @property
    @abc.abstractmethod
    def model(self) -> mujoco.MjModel:
        """The same object on every call."""

    @property
    @abc.abstractmethod
    def substeps(self) -> int:
        """Physics steps in one env step."""

    @property
    def dt(self) -> float:
        """The seconds that one env step covers."""
        return float(self.model.opt.timestep * self.substeps)

    @property
    def physics(self) -> Physics:
        return self.choose_physics(self.backend).physics

    def choose_physics(self, backend: str, platform: str | None = None) -> backends.Choice:
        return backends.load(self.model, self.substeps, backend, platform, tuple(self.reads), self._varied)

    @property
    def _varied(self) -> bool:
        """Whether instances differ in mass or friction."""
        return False
