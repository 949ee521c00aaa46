"""Times a population: for `jaxrl bench`, and to choose between a doubtful accelerator and the CPU."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxrl.envs import loading
from jaxrl.loop.programs import Programs
from jaxrl.machine import hardware
from jaxrl.machine.findings import Finding
from jaxrl.tools import kpi
from jaxrl.trainer import fitting
from jaxrl.trainer.plan import Population
from jaxrl.trainer.timing import STAGES, Stopwatch

_FEW_ENVS = 256
"""With fewer, over all members, a GPU mostly waits for its next call."""


class Pace(NamedTuple):
    device: str
    steps_per_second: float
    seconds: float
    """That the population's whole run would take."""


def doubt(population: Population, findings: Sequence[Finding]) -> str | None:
    """Why its accelerator may be slower than the CPU, if it has one."""
    envs = population.settings.num_envs * len(population.members)
    reasons = {
        "this is WSL2": any(finding.id == "wsl2" for finding in findings),
        "it is Apple's plug-in": any(finding.id == "apple-gpu" for finding in findings),
        "the env runs on the host": loading.on_host(population.unplaced_env) or population.settings.physics == "mujoco",
        f"it has only {envs} env{'s' * (envs > 1)} to step": envs < _FEW_ENVS,
    }
    return next((reason for reason, holds in reasons.items() if holds and population.device.platform != "cpu"), None)


def pace(population: Population) -> Pace:
    """A run in this process reuses the programs that this compiles."""
    programs, members = _first_group(population)
    with loading.session(population.env):
        speed = members * population.iteration_steps / Stopwatch(programs).seconds("train")
    return Pace(population.device.platform, speed, len(population.members) * population.total_steps / speed)


def figures(population: Population, repeats: int) -> dict[str, Any]:
    """The stages take turns, so that a busy moment hits them alike."""
    started = time.perf_counter()
    programs, members = _first_group(population)
    compile_seconds, setup = time.perf_counter() - started, population.setup()
    with loading.session(population.env):
        watch = Stopwatch(programs, STAGES)
        rounds = [[watch.seconds(stage) for stage in STAGES] for _ in range(repeats)]
    found = kpi.rates(dict(zip(STAGES, zip(*rounds, strict=True), strict=True)), members * population.iteration_steps)
    return {
        **{key: value for key, value in setup.items() if key not in ("members", "total_steps")},
        "members": members,
        "num_devices": programs.num_devices,
        **found,
        "advice": kpi.advice(found["bottleneck"], population.algo, setup, loading.on_host(population.env)),
        "repeats": repeats,
        "compile_seconds": compile_seconds,
        "peak_host_bytes": hardware.peak_host_bytes(),
        "peak_device_bytes": hardware.peak_device_bytes(population.device),
    }


def _first_group(population: Population) -> tuple[Programs, int]:
    fitting.check(population)
    size = fitting.group_size(population)
    programs = fitting.programs_for(population, population.members[:size], size).compile()
    fitting.check(population, programs)
    return programs, size
