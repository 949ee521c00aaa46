"""Picks and loads a back end."""

import copy
import dataclasses
import functools
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import mujoco

from jaxrl.config import extras
from jaxrl.config.errors import ConfigError
from jaxrl.machine import description, findings
from jaxrl.physics import models, support, variables
from jaxrl.physics.base import VARIED, Physics, UnsupportedModel, VariationRange
from jaxrl.physics.check import verification
from jaxrl.physics.check.reference import TOLERANCE
from jaxrl.physics.check.verification import Verdict

# Imported on use: MJX takes a second to import, and a CPU does not need it.
_CLASSES = {"simd": "SimdPhysics", "mujoco": "MujocoPhysics", "mjx": "MjxPhysics", "warp": "WarpPhysics"}
FASTEST_FIRST = {"cpu": ("simd",), "gpu": ("warp", "mjx"), "tpu": ("mjx",)}
"""The back ends that `auto` tries on each platform, before it falls back to C MuJoCo. Other platforms are as a TPU."""
_MOST_REDONE = 0.02
"""If `simd` leaves more of the probe states to C in float32, it tries float64, which is far faster than C."""
_MOST_REDONE_BY_WARP = 0.25
"""If Warp leaves more of them to C, its pass says little, and it would be slow."""


@dataclasses.dataclass(frozen=True)
class Choice:
    """A back end for a model, and why it was taken."""

    physics: Physics
    note: str | None
    """What a user must know: why `auto` passed over the fastest back end, or how the one taken differs from C."""
    reason: str
    """Why this back end was taken. It includes the note."""
    error: float | None = None
    """The error against C of the back end that was tried, also if `auto` then passed over it."""
    speedup: float | None = None
    """The speed of the `simd` back end that was tried, over that of C."""
    agrees: bool = True
    """It is False for a back end that was asked for by name, and differs from C on this model or is known to."""

    def refuse_if_wrong(self) -> None:
        """Raises ConfigError if the back end was measured to differ from C, unless the user has allowed that."""
        if self.agrees or (self.error or 0) <= TOLERANCE or variables.is_on(variables.ALLOW_INEXACT):
            return
        raise ConfigError(
            f"{self.reason}. To run it all the same, set the environment variable {variables.ALLOW_INEXACT}=1"
        )


class _Job(NamedTuple):
    """What a back end is built for. The model counts by its digest, so one that was changed in place is built anew."""

    digest: str
    substeps: int
    reads: tuple[str, ...]
    given: tuple[str, ...]
    ranges: VariationRange | None


class _Rejection(NamedTuple):
    """Why `auto` passes over a back end. In `why`, "it" is C MuJoCo."""

    backend: str
    why: str
    verdict: Verdict | None = None


_BUILT: dict[tuple[_Job, str, bool, Any], Physics] = {}
_CHOSEN: dict[tuple[_Job, str, str], Choice] = {}


def load(
    model: mujoco.MjModel,
    substeps: int,
    backend: str,
    platform: str | None = None,
    reads: tuple[str, ...] = (),
    ranges: VariationRange | None = None,
    given: tuple[str, ...] = (),
) -> Choice:
    """Returns the named back end for a model, or for `auto` the fastest on `platform` that agrees with C MuJoCo on it.

    Each step takes the values that `given` names. With `ranges`, it also takes a `Variation` from within them. Whoever
    lets a user name the back end calls `Choice.refuse_if_wrong`.
    """
    if backend == "simd" and platform not in (None, "cpu"):
        raise ConfigError(f"physics=simd runs on a CPU, not a {platform.upper()}: use device=cpu or physics=auto")
    if backend == "warp":
        if platform not in (None, "cpu", "gpu"):
            raise ConfigError(
                f"physics=warp runs on an NVIDIA GPU or a CPU, not a {platform.upper()}: use physics=auto"
            )
        extras.require("warp", "physics=warp")
    platform = "cpu" if backend == "simd" else platform or jax.default_backend()
    given = tuple(dict.fromkeys((*(VARIED if ranges else ()), *given)))
    job = _Job(models.digest(model), substeps, reads, given, ranges)
    key = (job, backend, platform)
    if key not in _CHOSEN:
        with jax.core.eval_context():  # The first use may come from inside someone's trace.
            _CHOSEN[key] = (
                _fastest(model, job, platform) if backend == "auto" else _named(model, job, platform, backend)
            )
    return _CHOSEN[key]


def known_difference(model: mujoco.MjModel, backend: str, ranges: VariationRange | None) -> str | None:
    """Names the parts of a model in which a back end differs from C, as far as is known without building it."""
    parts = [] if support.lacking(model, backend) else support.inexact(model, backend, ranges)
    return _listed(parts) if parts else None


def for_batch(physics: Physics, ranges: VariationRange | None, platform: str, envs: int) -> Choice:
    """Checks a back end again, with as many envs in each call as a run gives it."""
    return _as_named(physics, verification.verdict(physics, ranges, platform, (envs,)), ())


def _fastest(model: mujoco.MjModel, job: _Job, platform: str) -> Choice:
    """Takes the first of the platform's back ends that is fit for the model, or else C MuJoCo."""
    rejections: list[_Rejection] = []
    for backend in FASTEST_FIRST.get(platform, FASTEST_FIRST["tpu"]):
        if backend == "warp" and _keeps_warp_from_gpu():  # `jaxrl doctor` says why, so that not every run has to.
            continue
        outcome = _tried(model, job, platform, backend)
        if isinstance(outcome, _Rejection):
            rejections.append(outcome)
        elif rejections:
            passed_over = f"using `{backend}` physics, which agrees with C MuJoCo, because {_why(rejections)}"
            note = ". ".join(filter(None, [passed_over, outcome.note]))
            return dataclasses.replace(outcome, note=note, reason=f"{passed_over}. {outcome.reason}")
        else:
            return outcome
    verdict = rejections[-1].verdict
    slower = not (verdict and verdict.passed)
    note = f"using the {'slower ' * slower}`mujoco` physics, because {_why(rejections)}"
    measured = (verdict.error, verdict.speedup) if verdict else (None, None)
    return Choice(_build(model, job, platform, "mujoco"), note, note, *measured)


def _tried(model: mujoco.MjModel, job: _Job, platform: str, backend: str) -> Choice | _Rejection:
    try:
        _refuse_lacking(model, job, backend)
        if parts := support.inexact(model, backend, job.ranges):
            return _Rejection(backend, f"differs from it in {_listed(parts)}")
        physics, verdict = _checked(model, job, platform, backend)
    except UnsupportedModel as error:
        return _Rejection(backend, f"does not support {error}")
    except jax.errors.JaxRuntimeError as error:  # Warp compiles its kernels, and meets the driver, in its first step.
        if backend != "warp":
            raise
        return _Rejection(backend, f"failed to start: {str(error).splitlines()[0]}")
    if not verdict.passed:
        return _Rejection(backend, f"differs from it {_measured(verdict)}", verdict)
    if verdict.speedup is not None and verdict.speedup < 1:
        return _Rejection(backend, f"has only {verdict.speedup:.0%} of its speed on this model", verdict)
    if backend == "warp" and verdict.redone > _MOST_REDONE_BY_WARP:
        return _Rejection(backend, f"leaves {verdict.redone:.0%} of this model's steps to it", verdict)
    return _agreeing(physics, verdict)


def _why(rejections: Sequence[_Rejection]) -> str:
    return ", and ".join(f"`{one.backend}` {one.why}" for one in rejections)


@functools.cache
def _keeps_warp_from_gpu() -> str | None:
    """Returns why Warp cannot run on this machine's GPU, with the fix, or None if it can. It does not import Warp."""
    machine = description.describe(for_warp=True)
    if machine.backend != "gpu" or not any("cuda" in plugin for plugin in machine.plugins):
        return "JAX has no NVIDIA GPU. Fix: use physics=auto"
    if found := findings.check_warp(machine):
        return str(found[0])
    return None if machine.warp_version else "it is not installed"


def _named(model: mujoco.MjModel, job: _Job, platform: str, backend: str) -> Choice:
    if backend == "mujoco":
        return Choice(_build(model, job, platform, backend), None, "`mujoco` was asked for by name")
    if backend == "warp" and platform == "gpu" and (obstacle := _keeps_warp_from_gpu()):
        raise ConfigError(f"physics=warp cannot run here: {obstacle}")
    try:
        _refuse_lacking(model, job, backend)
        physics, verdict = _checked(model, job, platform, backend)
    except UnsupportedModel as error:
        raise ConfigError(f"physics={backend} does not support {error}: use physics=mujoco") from None
    return _as_named(physics, verdict, support.inexact(model, backend, job.ranges))


def _as_named(physics: Physics, verdict: Verdict, parts: Sequence[str]) -> Choice:
    """Returns the choice of a back end that is already settled. `parts` are those of the model that are inexact."""
    if verdict.passed and not parts:
        return _agreeing(physics, verdict)
    note = f"physics={physics.name} differs from C MuJoCo {_measured(verdict)}"
    if parts:
        note += f". It is known to differ in {_listed(parts)}"
    note += ". For MuJoCo's own results, use physics=mujoco"
    return Choice(physics, note, note, verdict.error, verdict.speedup, agrees=False)


def _checked(model: mujoco.MjModel, job: _Job, platform: str, backend: str) -> tuple[Physics, Verdict]:
    """Builds a back end and checks it against C. Where float32 is too coarse, `simd` computes in float64."""
    precisions = [False]
    if backend == "simd":
        # The force in a joint is a small difference of large ones, down to zero on a free root.
        is_delicate = support.is_stiff(model, job.ranges) or "cfrc_int" in job.reads
        precisions = [True] if is_delicate else [False, True]
    tried = []
    for double in precisions:
        physics = _build(model, job, platform, backend, double)
        tried.append((physics, verification.verdict(physics, job.ranges, platform)))
        if _is_clear(tried[-1][1]) and tried[-1][1].redone <= _MOST_REDONE:
            break
    if clear := [attempt for attempt in tried if _is_clear(attempt[1])]:
        return min(clear, key=lambda attempt: attempt[1].redone)
    return min(tried, key=lambda attempt: attempt[1].error)


def _is_clear(verdict: Verdict) -> bool:
    """A narrow pass would not hold on states that the check never saw."""
    return verdict.error <= TOLERANCE / 2


def _agreeing(physics: Physics, verdict: Verdict) -> Choice:
    """Returns the choice of a back end that passed the check, with a note if C as written stops short of it."""
    reason, note = f"`{physics.name}` agrees with C MuJoCo on this model", None
    if physics.double:
        reason += ", computing in float64"
    if verdict.shortfall > TOLERANCE:
        options = physics.model.opt
        note = (
            f"`{physics.name}` solves the constraints to convergence. C MuJoCo stops short of that with this model's"
            f" opt.iterations={options.iterations}, opt.ls_iterations={options.ls_iterations} and"
            f" opt.tolerance={options.tolerance:g}, by a relative error of {verdict.shortfall:.1e} after one step. To"
            " have the two agree, give the model more iterations or a lower tolerance"
        )
        reason += f". {note}"
    return Choice(physics, note, reason, verdict.error, verdict.speedup)


def _refuse_lacking(model: mujoco.MjModel, job: _Job, backend: str) -> None:
    if features := support.lacking(model, backend, job.reads, job.given):
        raise UnsupportedModel(_listed(features, "or"))


def _measured(verdict: Verdict) -> str:
    return (
        f"on this model by a relative error of {verdict.error:.1e} in {verdict.field} after one step"
        f" ({TOLERANCE:.0e} is allowed)"
    )


def _listed(items: Sequence[str], word: str = "and") -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {word} {items[-1]}"


def _build(model: mujoco.MjModel, job: _Job, platform: str, backend: str, double: bool = False) -> Physics:
    device = verification.device_for(platform) if backend == "warp" else None
    key = (job._replace(ranges=None), backend, double, device)
    if key not in _BUILT:
        cls = getattr(importlib.import_module(f"jaxrl.physics.{backend}.backend"), _CLASSES[backend])
        options = {name: value for name, value in {"double": double, "device": device}.items() if value}
        _BUILT[key] = cls(copy.copy(model), job.substeps, job.reads, given=job.given, **options)
    return _BUILT[key]
