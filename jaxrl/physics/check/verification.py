"""Measures a back end's error and speed against C MuJoCo on one model, and keeps the verdict beside the kernels."""

import contextlib
import functools
import hashlib
import json
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from mujoco import batch

from jaxrl.compiler import cache
from jaxrl.compiler.pipeline import fingerprint
from jaxrl.physics import models, redoing
from jaxrl.physics.base import Physics, PhysicsState, VariationRange
from jaxrl.physics.check import probes, reference
from jaxrl.physics.check.reference import MOTION, TOLERANCE, Fields, Reference

_SPARED_FOR_MJX = 0.01
"""The share of states in which `mjx` may miss. MJX's solver stops where its cost in float32 no longer falls."""
_TIMED_IN_C = 64
_ROUNDS, _MOST_ROUNDS = 3, 12
"""The rounds of timing where `simd` is clearly the faster, and where it is not."""
_CLEARLY_FASTER = 2


class Verdict(NamedTuple):
    error: float
    """The largest error after one env step from any probe state that is not excused: see `Reference.compare`."""
    field: str
    """The field of MjData with that error."""
    shortfall: float = 0.0
    """How far the model's own solver settings leave C's motion from the solution, in the worst hundredth of states."""
    speedup: float | None = None
    """For `simd`, its steps per second over C's, each on one thread."""
    redone: float = 0.0
    """The share of the probe states that the back end left to C."""

    @property
    def passed(self) -> bool:
        return self.error <= TOLERANCE


def device_for(platform: str) -> Any:
    """Returns the platform's first device, or the default one if the platform is not here."""
    with contextlib.suppress(RuntimeError):
        return jax.local_devices(backend=platform)[0]
    return jax.local_devices()[0]


def verdict(physics: Physics, ranges: VariationRange | None, platform: str, batches: Sequence[int] = ()) -> Verdict:
    """Returns the result of `measure`, from the disk cache if it can. It measures on `platform` if that is here.

    `batches` has the numbers of envs to step in one call. By default they are those that the back end asks for.
    """
    device, batches = device_for(platform), tuple(batches or physics.batches_to_check)
    identity = (models.digest(physics.model), physics.identity, physics.substeps, physics.reads, physics.given, ranges)
    ours = fingerprint(Path(__file__).parents[1], ["mujoco", "mujoco-mjx", "jax", "jaxlib"])
    key = hashlib.sha256(ours + repr((identity, device.device_kind, batches)).encode()).hexdigest()
    if (stored := cache.read(key)) is None:
        with jax.default_device(device), jax.disable_jit(False), jax.debug_nans(False):
            verdicts = [measure(physics, ranges, envs) for envs in batches or [None]]
        stored = json.dumps(max(verdicts, key=lambda one: (not one.passed, one.error))).encode()
        cache.write(key, stored)
    return Verdict(*json.loads(stored))


def measure(physics: Physics, ranges: VariationRange | None = None, envs: int | None = None) -> Verdict:
    """Takes one env step from each of the model's probe states, in the back end and in C run to convergence."""
    in_c = Reference(reference.converged(physics.model), physics.substeps, physics.reads, physics.given)
    as_written = Reference(reference.as_written(physics.model), physics.substeps, physics.reads, physics.given)
    step, (states, usual) = _Stepper(physics, envs), _states(physics, ranges)
    (ours, redone), solved, stopped = step.results(states), in_c.step(states), as_written.step(states)
    spared = int(_SPARED_FOR_MJX * len(states["qpos"])) if physics.name == "mjx" else 0
    comparison = in_c.compare(states, ours, solved, spared)
    if physics.name != "simd" and comparison.error > TOLERANCE:
        # The other back ends keep to the model's `iterations`, so they may stop short just as C does.
        alike = as_written.compare(states, ours, stopped, spared)
        if alike.error < comparison.error:
            return Verdict(alike.error, alike.field, redone=redone)
    gaps = in_c.errors(states, stopped, solved)
    gap = np.nan_to_num(np.max([gaps[name] for name in MOTION], axis=0), posinf=0)
    shortfall = float(np.quantile(gap, 0.99, method="higher"))
    faster = _speedup(step, usual) if physics.name == "simd" else None
    return Verdict(comparison.error, comparison.field, shortfall, faster, redone)


def speedup(physics: Physics) -> float:
    """Returns any back end's steps per second over those of plain C on one thread, on a few hundred states."""
    return _speedup(_Stepper(physics), _states(physics, None)[1])


def _states(physics: Physics, ranges: VariationRange | None) -> tuple[Fields, Fields]:
    """Returns the states to compare on, and as many to time on."""
    states, played = probes.sample(reference.converged(physics.model))
    count = len(states["qpos"])
    states |= probes.given_values(physics.model, physics.given, count, ranges)
    # The later probe states seek out rare contacts. In the order of play, neighbouring lanes would share theirs.
    usual = reference.rows(states, np.random.default_rng(0).integers(played, size=count))
    if physics.name == "warp":
        states = probes.without_crossed_capsules(reference.converged(physics.model), states, physics.substeps)
    return states, usual


class _Stepper:
    """Steps many states with a back end. `simd` gets one block of lanes at a time, which keeps it on one thread.

    Any other gets `envs` states in each call, or else all at once.
    """

    def __init__(self, physics: Physics, envs: int | None = None) -> None:
        self.physics = physics
        self._width = envs or physics.lanes

        def step(states: dict[str, Any]) -> dict[str, jax.Array]:
            state = PhysicsState(*(states[name] for name in (*MOTION, "qacc_warmstart")))
            after, derived = physics.step(state, states["ctrl"], {name: states[name] for name in physics.given})
            return {name: getattr(after, name) for name in MOTION} | derived

        self.compiled = jax.jit(lambda blocks: jax.lax.map(jax.vmap(step), blocks))

    def blocks(self, states: Fields) -> Any:
        """Returns the states on the device, shaped [blocks, lanes, ...]. The first ones fill up the last block."""
        count = len(states["qpos"])
        width = self._width or count
        order = np.arange(-(-count // width) * width).reshape(-1, width) % count
        return jax.device_put({name: values[order] for name, values in states.items()})

    def results(self, states: Fields) -> tuple[Fields, float]:
        """Returns a result for each state, and the share of steps that were left to C.

        If a block holds the states many times, the results come from all over it.
        """
        count, blocks = len(states["qpos"]), self.blocks(states)
        with redoing.on_trial() as redone:
            stepped = jax.device_get(self.compiled(blocks))
        copies = max((self._width or count) // count, 1)
        picks = np.arange(count) + count * (np.arange(count) % copies)
        share = redone.total() / math.prod(blocks["qpos"].shape[:2])
        return {name: np.concatenate(values)[picks] for name, values in stepped.items()}, share


def _speedup(step: _Stepper, states: Fields) -> float:
    """Times the back end and C in turns, and compares their best rounds, which other work has disturbed least."""
    physics, blocks = step.physics, step.blocks(states)
    sims = batch.Batch(reference.as_written(physics.model), min(_TIMED_IN_C, len(states["qpos"])), nthread=1)
    ours = theirs = np.inf
    for finished in range(_MOST_ROUNDS):
        if finished >= _ROUNDS and theirs > _CLEARLY_FASTER * ours:
            break
        for name in states.keys() - physics.given:
            sims.bind(name)[:] = states[name][: sims.nsim]
        with models.quietly(), contextlib.suppress(batch.SimulationError):
            theirs = min(theirs, _seconds(lambda: sims.step(nstep=physics.substeps)) / sims.nsim)
        with redoing.on_trial():
            seconds = _seconds(lambda: jax.block_until_ready(step.compiled(blocks)))
        ours = min(ours, seconds / np.prod(blocks["qpos"].shape[:2]))
    return float(theirs / ours)


def _seconds(work: Callable[[], object]) -> float:
    """Returns how long some work takes, as far as possible without the time that it waits for a core."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return min(wall, cpu + _clock_tick())


@functools.cache
def _clock_tick() -> float:
    """Returns the steps in which the CPU time of a process advances: a microsecond on Linux, but 16 ms on Windows."""
    started = time.process_time()
    while (now := time.process_time()) == started:
        pass
    return now - started
