"""Picks and loads a back end."""

import copy
import importlib
from typing import NamedTuple

import jax
import mujoco

from jaxrl.config.errors import ConfigError
from jaxrl.physics import models, support, verification
from jaxrl.physics.base import Physics, UnsupportedModel, VariationRange

# Imported on use: MJX takes a second to import, and only a kernel that is not yet cached needs it on a CPU.
_CLASSES = {"simd": "SimdPhysics", "mujoco": "MujocoPhysics", "mjx": "MjxPhysics"}


class Choice(NamedTuple):
    physics: Physics
    note: str | None
    """What a user must know: why `auto` passed over the fastest back end, or how a named one differs from C."""


class _Job(NamedTuple):
    """What a back end is built for. The model counts by its digest, so one that was changed in place is built anew."""

    digest: str
    substeps: int
    reads: tuple[str, ...]
    varied: bool


_BUILT: dict[tuple[_Job, str], Physics] = {}
_CHOSEN: dict[tuple[_Job, VariationRange | None, str, str], Choice] = {}


def load(
    model: mujoco.MjModel,
    substeps: int,
    backend: str,
    platform: str | None = None,
    reads: tuple[str, ...] = (),
    ranges: VariationRange | None = None,
) -> Choice:
    """Returns the named back end for a model, or for `auto` the fastest on `platform` that agrees with C MuJoCo on it.

    With `ranges`, each step takes a `Variation` from within them.
    """
    if backend == "simd" and platform not in (None, "cpu"):
        raise ConfigError(f"physics=simd runs on a CPU, not a {platform.upper()}: use device=cpu or physics=auto")
    platform = "cpu" if backend == "simd" else platform or jax.default_backend()
    job = _Job(models.digest(model), substeps, reads, ranges is not None)
    key = (job, ranges, backend, platform)
    if key not in _CHOSEN:
        with jax.core.eval_context():  # The first use may come from inside someone's trace.
            if backend == "auto":
                _CHOSEN[key] = _fastest(model, job, ranges, platform)
            else:
                _CHOSEN[key] = _named(model, job, ranges, platform, backend)
    return _CHOSEN[key]


def _fastest(model: mujoco.MjModel, job: _Job, ranges: VariationRange | None, platform: str) -> Choice:
    backend = "simd" if platform == "cpu" else "mjx"
    try:
        _refuse_lacking(model, backend)
        if parts := _inexact(model, ranges):
            reason = f"differs from it in {_listed(parts)}"
        else:
            physics = _build(model, job, backend)
            verdict = verification.verdict(physics, ranges, platform)
            if verdict.passed:
                return Choice(physics, None)
            reason = f"differs from it {_measured(model, verdict)}"
    except UnsupportedModel as error:
        reason = f"does not support {error}"
    return Choice(_build(model, job, "mujoco"), f"using the slower `mujoco` physics, because `{backend}` {reason}")


def _named(model: mujoco.MjModel, job: _Job, ranges: VariationRange | None, platform: str, backend: str) -> Choice:
    if backend == "mujoco":
        return Choice(_build(model, job, backend), None)
    try:
        _refuse_lacking(model, backend)
        physics = _build(model, job, backend)
        verdict = verification.verdict(physics, ranges, platform)
    except UnsupportedModel as error:
        raise ConfigError(f"physics={backend} does not support {error}: use physics=mujoco") from None
    parts = _inexact(model, ranges)
    if verdict.passed and not parts:
        return Choice(physics, None)
    note = f"physics={backend} differs from C MuJoCo {_measured(model, verdict)}"
    if parts:
        note += f". It is known to differ in {_listed(parts)}"
    return Choice(physics, f"{note}. For MuJoCo's own results, use physics=mujoco")


def _refuse_lacking(model: mujoco.MjModel, backend: str) -> None:
    if features := support.lacking(model, backend):
        raise UnsupportedModel(_listed(features, "or"))


def _inexact(model: mujoco.MjModel, ranges: VariationRange | None) -> list[str]:
    return support.inexact(model, min(ranges.friction) if ranges else 1.0)


def _measured(model: mujoco.MjModel, verdict: verification.Verdict) -> str:
    text = (
        f"on this model by a relative error of {verdict.error:.1e} in {verdict.field} after one step"
        f" ({verification.TOLERANCE:.0e} is allowed)"
    )
    if verdict.stopped_short:
        limits = f"opt.iterations={model.opt.iterations} and opt.ls_iterations={model.opt.ls_iterations}"
        text += f", as C stops short of the solution with {limits}: raise them in the model"
    return text


def _listed(items: list[str], word: str = "and") -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {word} {items[-1]}"


def _build(model: mujoco.MjModel, job: _Job, backend: str) -> Physics:
    if (job, backend) not in _BUILT:
        cls = getattr(importlib.import_module(f"jaxrl.physics.{backend}_backend"), _CLASSES[backend])
        _BUILT[job, backend] = cls(copy.copy(model), job.substeps, job.reads, varied=job.varied)
    return _BUILT[job, backend]
