"""Times the devices and back ends that `auto` could take for a run, and remembers which was the fastest."""

import dataclasses
import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxrl import configurable
from jaxrl.compiler import cache
from jaxrl.config.errors import ConfigError, counted
from jaxrl.envs import loading, placing
from jaxrl.machine import description, hardware
from jaxrl.machine.findings import Finding
from jaxrl.physics import models
from jaxrl.trainer import blas, fitting
from jaxrl.trainer.plan import Population
from jaxrl.trainer.timing import Stopwatch

_FEW_ENVS = 256
"""With fewer envs than this, counted over all members, a GPU mostly waits for its next call."""
_RIVAL_PHYSICS = {"gpu": ("warp", "mjx")}
"""The platforms that have several back ends, of which no rule can tell the fastest."""
_NO_EFFECT_ON_SPEED = ("seed", "log", "checkpoint_every", "eval_every", "eval_episodes", "target_return")

Settings = dict[str, str]


class Pace(NamedTuple):
    device: str
    steps_per_second: float
    seconds: float
    """How long the population's whole run would take."""
    physics: str | None = None


class DeviceChoice(NamedTuple):
    doubt: str
    """Why the accelerator may be slower than the CPU. It is empty where back ends were compared."""
    paces: list[Pace]
    """The fastest is first."""
    passed_over: list[str]
    """For each candidate that was not timed, the reason."""
    remembered: bool = False


def doubt(population: Population, findings: Sequence[Finding]) -> str | None:
    """Returns a reason why the population's accelerator may be slower than the CPU, or None."""
    envs = population.settings.num_envs * len(population.members)
    reasons = {
        "this is WSL2": any(finding.id == "wsl2" for finding in findings),
        "it is Apple's plug-in": any(finding.id == "apple-gpu" for finding in findings),
        "the env runs on the host": loading.on_host(population.unplaced_env) or population.settings.physics == "mujoco",
        f"it has only {counted(envs, 'env')} to step": envs < _FEW_ENVS,
    }
    return next((reason for reason, holds in reasons.items() if holds and population.device.platform != "cpu"), None)


def rival_physics(populations: Sequence[Population]) -> tuple[str, ...]:
    """Returns the back ends to time. One of them will run every population, so those must share their models."""
    rivals = _RIVAL_PHYSICS.get(populations[0].device.platform, ())
    if not rivals or len({(one.device.platform, *_models(one)) for one in populations}) > 1:
        return ()
    tasks = placing.simulated_in(populations[0].unplaced_env)
    return rivals if tasks and all(task.backend == "auto" for task in tasks) else ()


def fastest_device(reason: str, planned: Callable[[Settings], Population]) -> tuple[Settings, DeviceChoice | None]:
    """Times the accelerator against the CPU. `planned` gives the first population of the run with other settings."""
    try:
        cpu = pace(planned({"device": "cpu"}))
    except ConfigError:  # The run does not fit there, or JAX_PLATFORMS leaves the CPU out.
        return {}, None
    accelerator = pace(planned({}))
    if accelerator.seconds <= cpu.seconds:
        return {}, DeviceChoice(reason, [accelerator, cpu], [])
    return {"device": "cpu"}, DeviceChoice(reason, [cpu, accelerator], [])


def fastest_physics(
    rivals: Sequence[str], may_leave: bool, planned: Callable[[Settings], Population]
) -> tuple[Settings, DeviceChoice]:
    """Times each rival that agrees with C MuJoCo, and the CPU if the run `may_leave` its device. Or it recalls that."""
    key = _key(planned({}), may_leave)
    if (stored := cache.read(key)) is not None:
        settings, paces, passed_over = json.loads(stored)
        return settings, DeviceChoice("", [Pace(*one) for one in paces], passed_over, remembered=True)
    timed: list[tuple[Pace, Settings]] = []
    failures: list[tuple[Settings, Exception]] = []

    def attempt(settings: Settings) -> None:
        try:
            with warnings.catch_warnings():  # The run itself warns of what concerns the winner.
                warnings.simplefilter("ignore")
                timed.append((_checked_pace(planned(settings)), settings))
        except Exception as error:  # A driver or a plug-in may raise anything.
            failures.append((settings, error))

    for name in rivals:
        attempt({"physics": name})
    if not timed:
        attempt({"physics": "mujoco"})
    if may_leave:
        attempt({"device": "cpu"})
    if not timed:
        raise failures[-1][1]
    timed.sort(key=lambda one: one[0].seconds)
    paces, passed_over = [pace for pace, _ in timed], [_reason(*failure) for failure in failures]
    if all(isinstance(error, ConfigError) for _, error in failures):  # Any other failure may be gone next time.
        cache.write(key, json.dumps([timed[0][1], paces, passed_over]).encode())
    return timed[0][1], DeviceChoice("", paces, passed_over)


def pace(population: Population) -> Pace:
    """Times the real training step. A run in this process then reuses the programs that this compiles."""
    programs, members = fitting.first_group(population)
    with loading.session(population.env), blas.limited_for(population.shapes):
        speed = members * population.iteration_steps / Stopwatch(programs).seconds("train")
    seconds = len(population.members) * population.total_steps / speed
    return Pace(population.device.platform, speed, seconds, population.setup()["physics"])


def _checked_pace(population: Population) -> Pace:
    _, choices = placing.place(population.unplaced_env, population.settings.physics, population.device.platform)
    for choice in choices:
        if not choice.agrees:
            raise ConfigError(choice.reason)
    return pace(population)


def _reason(settings: Settings, error: Exception) -> str:
    ((key, value),) = settings.items()
    text = str(error).strip().partition("\n")[0].removesuffix(": use physics=mujoco").partition(". For MuJoCo's own")[0]
    if text.startswith(f"{key}={value} "):
        return text
    return f"{key}={value} failed to start: {text or type(error).__name__}"


def _models(population: Population) -> list[tuple[str, int]]:
    return [(models.digest(task.model), task.substeps) for task in placing.simulated_in(population.unplaced_env)]


def _key(population: Population, may_leave: bool) -> str:
    """Returns a name for all that the timings depend on: the work, the machine and the libraries."""
    settings = dataclasses.asdict(population.settings)
    work = (
        population.names,
        {name: value for name, value in settings.items() if name not in _NO_EFFECT_ON_SPEED},
        population.env_settings,
        configurable.stored_settings(population.algo),
        len(population.members),
        _models(population),
    )
    machine = (
        population.device.device_kind,
        hardware.hardware(),
        hardware.versions(),
        description.installed(["warp-lang"]),
    )
    return hashlib.sha256(repr(("fastest physics", may_leave, work, machine)).encode()).hexdigest()
