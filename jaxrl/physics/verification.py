"""Measures how far a back end's step is from C MuJoCo's on one model, and keeps the verdict beside the kernels."""

import contextlib
import copy
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

from jaxrl.compiler import cache
from jaxrl.compiler.pipeline import fingerprint
from jaxrl.physics import models, probes
from jaxrl.physics.base import Physics, PhysicsState, Variation, VariationRange, varied_fields

TOLERANCE = 1e-3
SHARE = 0.99
"""The share of states that must be within the tolerance. In the rest, rounding may decide whether a contact exists."""
_NUDGE = 2e-7
"""About the rounding of float32. A state at which this much moves C's own result by the tolerance is left out."""

Fields = dict[str, np.ndarray]


class Verdict(NamedTuple):
    error: float
    """The error after one env step, relative to one plus the field's size, or for `qvel` to its change."""
    field: str
    """The field of MjData with that error."""
    stopped_short: bool
    """Whether the error is C's own, because the model gives its solver too few iterations to converge."""

    @property
    def passed(self) -> bool:
        return self.error <= TOLERANCE


def verdict(physics: Physics, ranges: VariationRange | None, platform: str) -> Verdict:
    """Returns the result of `measure`, from the disk cache if it can. It measures on `platform` if that is here."""
    device = jax.local_devices()[0]
    with contextlib.suppress(RuntimeError):
        device = jax.local_devices(backend=platform)[0]
    identity = (models.digest(physics.model), physics.identity, physics.substeps, physics.reads, ranges)
    ours = fingerprint(Path(__file__).parent, ["mujoco", "mujoco-mjx", "jax", "jaxlib"])
    key = hashlib.sha256(ours + repr((identity, device.device_kind)).encode()).hexdigest()
    if (stored := cache.read(key)) is None:
        with jax.default_device(device), jax.disable_jit(False), jax.debug_nans(False):
            stored = json.dumps(measure(physics, ranges)).encode()
        cache.write(key, stored)
    return Verdict(*json.loads(stored))


def measure(physics: Physics, ranges: VariationRange | None = None) -> Verdict:
    """Takes one env step from each of the model's probe states, in the back end and in C."""
    model, rng = copy.copy(physics.model), np.random.default_rng(0)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
    with models.quietly():
        state, ctrl = probes.sample(model)
    variation = _extremes(model, ranges, len(ctrl), rng) if ranges else None
    stepped, derived = jax.device_get(jax.jit(jax.vmap(physics.step))(state, ctrl, variation))
    ours = {"qpos": stepped.qpos, "qvel": stepped.qvel, "act": stepped.act, **derived}

    def compare() -> dict[str, float]:
        def in_c(qpos: Any) -> Fields:
            return step_in_c(model, physics.substeps, physics.reads, state._replace(qpos=qpos), ctrl, variation)

        qpos = np.asarray(state.qpos, np.float64)
        theirs = in_c(qpos)
        # Each nudge goes both ways, so that one of the two crosses any threshold that a state lies on.
        nudges = _NUDGE * (1 + abs(qpos)) * rng.choice([-1, 1], (2, *qpos.shape))
        nudged = [in_c(qpos + nudge) for nudge in (*nudges, *-nudges)]
        spread = np.max([errors for other in nudged for errors in _errors(other, theirs, state).values()], axis=0)
        steady = spread < max(TOLERANCE / 4, np.median(spread))
        errors = _errors(ours, theirs, state)
        return {name: float(np.quantile(errors[name][steady], SHARE, method="higher")) for name in errors}

    errors, stopped_short = compare(), False
    if max(errors.values()) > TOLERANCE:
        model.opt.solver, model.opt.iterations, model.opt.ls_iterations = mujoco.mjtSolver.mjSOL_NEWTON, 100, 50
        model.opt.tolerance, model.opt.ls_tolerance = 1e-8, 0.01
        converged = compare()
        stopped_short = max(converged.values()) <= TOLERANCE
        # The motion is held to C's as the model is written, and the contact forces to those that C converges to.
        if "cfrc_ext" in errors:
            errors["cfrc_ext"] = converged["cfrc_ext"]
    field = max(errors, key=errors.__getitem__)
    return Verdict(errors[field], field, stopped_short)


def step_in_c(
    model: mujoco.MjModel,
    substeps: int,
    reads: tuple[str, ...],
    state: PhysicsState,
    ctrl: np.ndarray,
    variation: Variation | None = None,
) -> Fields:
    """Runs plain `mj_step` from each of the stacked states, and returns the resulting fields."""
    changes = varied_fields(model, *map(np.asarray, variation)) if variation else {}
    model, data = copy.copy(model), mujoco.MjData(model)
    results: dict[str, list[Any]] = {name: [] for name in ("qpos", "qvel", "act", *reads)}
    with models.quietly():
        for index, data.ctrl in enumerate(ctrl):
            for name, values in changes.items():
                setattr(model, name, values[index])
            for name in ("qpos", "qvel", "act", "qacc_warmstart"):
                setattr(data, name, getattr(state, name)[index])
            mujoco.mj_step(model, data, substeps)
            if "cfrc_ext" in reads:
                mujoco.mj_rnePostConstraint(model, data)
            for name, rows in results.items():
                rows.append(getattr(data, name).copy())
    return {name: np.array(values) for name, values in results.items()}


def _extremes(model: mujoco.MjModel, ranges: VariationRange, count: int, rng: np.random.Generator) -> Variation:
    """Draws variations with each factor at one end of its range, where rounding does most harm."""
    mass, friction = rng.choice(ranges.mass, (count, model.nbody)), rng.choice(ranges.friction, count)
    return Variation(*jax.tree.map(np.float32, (mass, friction)))


def _errors(ours: Fields, theirs: Fields, before: PhysicsState) -> Fields:
    """Returns each field's error at each state. It is infinite where a result is not finite."""

    def largest(values: np.ndarray) -> np.ndarray:
        return np.abs(values).reshape(len(values), -1).max(axis=1, initial=0)

    sizes = theirs | {"qvel": theirs["qvel"] - np.asarray(before.qvel)}
    with np.errstate(all="ignore"):
        errors = {name: largest(ours[name] - theirs[name]) / (1 + largest(sizes[name])) for name in theirs}
    return {name: np.where(np.isnan(values), np.inf, values) for name, values in errors.items()}
