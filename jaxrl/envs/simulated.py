"""The base of envs that run on our physics back ends."""

import abc
import contextlib
import contextvars
import warnings
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import mujoco

from jaxrl.config.fields import internal
from jaxrl.envs.base import Env
from jaxrl.physics import backends, models
from jaxrl.physics.base import Physics, VariationRange


class Placement(NamedTuple):
    """What a run has settled for the simulated envs in it.

    It is a static part of the env, so JAX compiles anew for a model that has changed since an earlier run.
    """

    physics: str
    """The run's `physics` setting, which may be `auto`."""
    platform: str
    revisions: tuple[models.Revision, ...] = ()
    """The model files as they were at the start. An edit while the run goes on does not reach it."""
    digests: tuple[str, ...] = ()
    """The models' digests. Nothing reads them, but they make two placements differ if the models do."""


class _Surroundings(NamedTuple):
    placement: Placement
    seen: list["Simulated"]


_SURROUNDINGS: contextvars.ContextVar[_Surroundings | None] = contextvars.ContextVar("surroundings", default=None)


@contextlib.contextmanager
def placed(placement: Placement) -> Iterator[list["Simulated"]]:
    """Gives a placement to every simulated env that is used inside the block, and lists those that ask for physics."""
    seen: list[Simulated] = []
    token = _SURROUNDINGS.set(_Surroundings(placement, seen))
    try:
        yield seen
    finally:
        _SURROUNDINGS.reset(token)


class Simulated(Env):
    """An env with a MuJoCo model. The trainer sets `backend` from the run's `physics` setting."""

    backend: str = internal("auto")
    _own_placement: Placement | None = internal(None)

    reads: ClassVar[tuple[str, ...]] = ()
    """The fields of MjData that the env needs beside `qpos`, `qvel` and `act`."""

    @property
    @abc.abstractmethod
    def model(self) -> mujoco.MjModel: ...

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
        """The env's back end. If no run has placed the env, this warns of a fallback or of a difference from C."""
        if surroundings := _SURROUNDINGS.get():
            surroundings.seen.append(self)
            return self.physics_for(surroundings.placement).physics
        choice = self.choose_physics(self.backend, self._placement and self._placement.platform)
        if choice.note and not self._placement:
            warnings.warn(choice.note, stacklevel=1)
        return choice.physics

    def choose_physics(self, backend: str, platform: str | None = None) -> backends.Choice:
        reads, ranges = tuple(self.reads), self._variation_range
        return backends.load(self.model, self._steps_per_call, backend, platform, reads, ranges, self._physics_inputs)

    def physics_for(self, placement: Placement) -> backends.Choice:
        """Chooses the back end. One that the run names comes first, then one that this env was made with."""
        named = self.backend if placement.physics == "auto" and not self._own_placement else placement.physics
        return self.choose_physics(named, placement.platform)

    @property
    def _placement(self) -> Placement | None:
        surroundings = _SURROUNDINGS.get()
        return surroundings.placement if surroundings else self._own_placement

    @property
    def _revisions(self) -> tuple[models.Revision, ...]:
        """The current revisions of the files that the env's model is read from."""
        return ()

    @property
    def _steps_per_call(self) -> int:
        """The physics steps in one call of the back end."""
        return self.substeps

    @property
    def _variation_range(self) -> VariationRange | None:
        """How instances differ in mass and friction, if they do."""
        return None

    @property
    def _physics_inputs(self) -> tuple[str, ...]:
        """The fields of MjData that the env gives each step beside the state and `ctrl`."""
        return ()
