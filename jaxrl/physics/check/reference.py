"""Plain C MuJoCo as the reference for a back end: steps it from given states, and compares results with it.

States and results are dictionaries of arrays with one row for each state, named as the fields of MjData and MjModel.
"""

import copy
import operator
from collections.abc import Iterable
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.physics import models
from jaxrl.physics.base import INPUTS
from jaxrl.physics.models import c_model
from jaxrl.physics.mujoco.backend import complete

TOLERANCE = 1e-3
MOTION = ("qpos", "qvel", "act")
"""The results that every step has."""

_ROUNDING = float(np.finfo(np.float32).eps)
_NUDGES, _NUDGE_ROUNDS = 8, 32
"""How many roundings of a state are tried at a time, and how often, before its error is held against the back end."""

Fields = dict[str, np.ndarray]


class Comparison(NamedTuple):
    error: float
    """The error at the worst state that is not excused."""
    field: str
    """The result with that error."""
    state: int
    """The number of that state."""
    excused: dict[int, tuple[float, float]]
    """For each excused state, the error and how far apart C's own results are under a rounding of that state."""


def converged(model: mujoco.MjModel) -> mujoco.MjModel:
    """Returns a copy of a model in which C solves the constraints to convergence. Its colliders stay as they are."""
    model = as_written(model)
    model.opt.solver, model.opt.iterations, model.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 200, 1e-12
    model.opt.ls_iterations, model.opt.ls_tolerance = 100, 1e-3
    return model


def as_written(model: mujoco.MjModel) -> mujoco.MjModel:
    """Returns a copy of a model in which a state that blows up is not replaced by the reference pose."""
    model = copy.copy(model)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
    return model


class Reference:
    """Takes `substeps` steps of a model in C, or with none runs `mj_forward`. The states hold what `given` names."""

    def __init__(
        self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), given: tuple[str, ...] = ()
    ) -> None:
        self._varied = tuple(name for name in given if name not in INPUTS)
        self.model = c_model.variable(model, self._varied) if self._varied else model
        self.substeps, self.reads = substeps, reads
        self._unvaried, self._data = model, mujoco.MjData(self.model)
        self._mocap = self._data.mocap_pos.copy(), self._data.mocap_quat.copy()

    def step(self, states: Fields) -> Fields:
        """Returns the motion and the fields in `reads` after a step from each state. They are NaN where C fails."""
        model, data = self.model, self._data
        count = len(states["qpos"])
        results = {name: np.full((count, *getattr(data, name).shape), np.nan) for name in (*MOTION, *self.reads)}
        own = c_model.with_caches(self._unvaried, {name: states[name] for name in self._varied}) if self._varied else {}
        with models.quietly():
            for index in range(count):
                for name, values in own.items():
                    owner, _, field = name.rpartition(".")
                    setattr(operator.attrgetter(owner)(model) if owner else model, field, values[index])
                mujoco.mj_resetData(model, data)
                data.mocap_pos, data.mocap_quat = self._mocap  # They do not follow a varied pose of their bodies.
                for name in states.keys() - self._varied:
                    setattr(data, name, states[name][index])
                try:
                    self._advance()
                except mujoco.FatalError:
                    continue
                for name, rows in results.items():
                    rows[index] = getattr(data, name)
        return results

    def compare(self, states: Fields, ours: Fields, theirs: Fields | None = None, spared: int = 0) -> Comparison:
        """Holds a back end's results to C's at every state. `theirs` is the result of `step`, if that is at hand.

        A state is excused only if C's own results are as far apart when that state is rounded in other ways, as where
        rounding decides whether a contact exists. The search ends at the worst state with no excuse, after passing
        over as many of those as are `spared`.
        """
        theirs, excused = theirs or self.step(states), {}
        errors = self.errors(states, ours, theirs)
        worst = np.max(list(errors.values()), axis=0)
        for index in np.argsort(-worst).tolist():
            here = {name: float(values[index]) for name, values in errors.items()}
            field = max(here, key=here.__getitem__)
            if here[field] > TOLERANCE:
                spread = self._spread(rows(states, [index]), rows(theirs, [index]), here)
                if not (unexplained := _unexplained(here, spread)):
                    excused[index] = here[field], spread[field]
                    continue
                if spared:
                    spared -= 1
                    continue
                field = max(unexplained, key=here.__getitem__)
            return Comparison(here[field], field, index, excused)
        return Comparison(np.inf, "qvel", 0, excused)  # With every state excused, nothing shows that the two agree.

    def errors(self, states: Fields, ours: Fields, theirs: Fields) -> Fields:
        """Returns each field's error at each state, relative to one plus the field's size, or for `qvel` to its change.

        Each type of sensor counts as a field, so that large forces do not hide an error in a position.
        """
        sizes = self._parts(theirs | {"qvel": theirs["qvel"] - states["qvel"]})
        with np.errstate(all="ignore"):
            gaps = self._parts({name: ours[name] - theirs[name] for name in theirs})
            errors = {name: _largest(gaps[name]) / (1 + _largest(sizes[name])) for name in gaps}
        return {name: np.where(np.isnan(values), np.inf, values) for name, values in errors.items()}

    def _advance(self) -> None:
        if self.substeps:
            mujoco.mj_step(self.model, self._data, self.substeps)
        else:
            mujoco.mj_forward(self.model, self._data)
        complete(self.model, self._data, self.reads)

    def _spread(self, state: Fields, result: Fields, errors: dict[str, float]) -> dict[str, float]:
        """Returns how far apart C's results are under roundings of one state. It stops once that explains `errors`.

        Each position and velocity moves by at most float32's last digit. For numbers below one that is the last digit
        of one, since a step adds them to lengths and sines of that size.
        """
        rng, least, greatest = np.random.default_rng(0), result, result
        nudged = rows(state, [0] * _NUDGES)
        for _ in range(_NUDGE_ROUNDS):
            for name in ("qpos", "qvel"):
                exact = np.asarray(state[name], np.float64)
                # Each nudge goes both ways, so that one of the two crosses any threshold that the state lies on.
                nudges = _ROUNDING * np.maximum(abs(exact), 1) * rng.uniform(-1, 1, (_NUDGES // 2, exact.shape[1]))
                nudged[name] = exact + np.concatenate([nudges, -nudges])
            others = self.step(nudged)
            least = {name: np.minimum(least[name], others[name].min(axis=0)) for name in result}
            greatest = {name: np.maximum(greatest[name], others[name].max(axis=0)) for name in result}
            furthest = {name: result[name] + greatest[name] - least[name] for name in result}
            spread = {name: float(values[0]) for name, values in self.errors(state, furthest, result).items()}
            if not _unexplained(errors, spread):
                break
        return spread

    def _parts(self, results: Fields) -> Fields:
        parts = {name: values for name, values in results.items() if name != "sensordata"}
        if "sensordata" in results:
            types = np.repeat(self.model.sensor_type, self.model.sensor_dim)
            for number in np.unique(types):
                label = mujoco.mjtSensor(number).name.removeprefix("mjSENS_").lower()
                parts[f"sensordata ({label})"] = results["sensordata"][:, types == number]
        return parts


def rows(fields: Fields, indices: Iterable[int]) -> Fields:
    """Returns some of the states, or their results."""
    chosen = list(indices)
    return {name: np.asarray(values)[chosen] for name, values in fields.items()}


def _unexplained(errors: dict[str, float], spread: dict[str, float]) -> list[str]:
    """Returns the fields whose errors exceed both the tolerance and C's spread.

    Beyond a jump that C also makes, a back end still has its usual rounding. A tenth of the tolerance allows for that.
    """
    return [name for name, error in errors.items() if error > max(TOLERANCE, spread[name] + TOLERANCE / 10)]


def _largest(values: np.ndarray) -> np.ndarray:
    return np.abs(values).reshape(len(values), -1).max(axis=1, initial=0)
