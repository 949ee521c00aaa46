"""Settles `device=auto` and `physics=auto` for a run that trains, by timing the candidates where that can pay.

What is not timed follows the rule that every command has: see `placement.belongs_on_cpu` and `backends.FASTEST_FIRST`.
"""

import dataclasses
import hashlib
import json
import os
import time
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from jaxrl import configurable
from jaxrl.compiler import cache
from jaxrl.config.errors import ConfigError, counted
from jaxrl.config.request import Request
from jaxrl.envs import loading, placing
from jaxrl.machine import description, hardware
from jaxrl.machine.findings import Finding
from jaxrl.physics import backends, models, variables
from jaxrl.trainer import fitting, placement
from jaxrl.trainer.combinations import UserObjects
from jaxrl.trainer.plan import Plan, Population
from jaxrl.trainer.stopwatch import Stopwatch

_FEW_ENVS = 256
"""With fewer envs than this, counted over all members, a GPU mostly waits for its next call."""
_START_SECONDS = {"warp": 60, "mjx": 30, None: 10}
"""About how long it takes to compile and check a candidate with this physics, or with any other, as seen on a CPU."""
_CPU = {"device": "cpu"}
_NO_EFFECT_ON_SPEED = ("seed", "log", "checkpoint_every", "eval_every", "eval_episodes", "target_return")

Settings = dict[str, str]


class Pace(NamedTuple):
    device: str
    steps_per_second: float
    seconds: float
    """How long the population's whole run would take, at the length that this device's preset gives it."""
    physics: str | None = None


class DeviceChoice(NamedTuple):
    doubt: str
    """Why the accelerator may be slower than the CPU. It is empty where back ends were compared."""
    paces: list[Pace]
    """The first makes the most steps per second."""
    passed_over: list[str]
    """For each candidate that was not timed, the reason."""
    remembered: bool = False


def choose(
    plan: Plan, is_open: Collection[str], planned: Callable[[Settings], Population]
) -> tuple[Settings, DeviceChoice | None]:
    """Returns the settings to change among those that are open, and the timings if there were any.

    `planned` gives the first population of the run with other settings.
    """
    may_leave = "device" in is_open and plan.request.get("num_devices") < 2
    rivals = rival_physics(plan.populations) if "physics" in is_open else ()
    doubts = [doubt(population, plan.findings) for population in plan.populations]
    reason = doubts[0] if may_leave and not rivals and all(doubts) else None
    if plan.request.get("debug") or not (rivals or reason):
        return _by_rule(plan) if may_leave else {}, None
    key = _key(plan, may_leave)
    if stored := cache.read(key):
        settings, paces, passed_over = json.loads(stored)
        return settings, DeviceChoice(reason or "", [Pace(*one) for one in paces], passed_over, remembered=True)
    race = _Race(planned, len(plan.members) / len(plan.populations[0].members))
    if may_leave:  # It starts soonest, and shows how much there is to save.
        race.enter(_CPU)
    for settings in [{"physics": name} for name in rivals] or [{}]:
        race.enter(settings)
    if rivals and all(_name({"physics": name}) in race.errors for name in rivals):
        race.enter({"physics": "mujoco"})
    settings, paces = race.result()
    if all(isinstance(error, ConfigError) for error in race.errors.values()):  # One that crashed may start next time.
        cache.write(key, json.dumps([settings, paces, race.passed_over]).encode())
    return settings, DeviceChoice(reason or "", paces, race.passed_over)


def untimed_plan(request: Request, objects: UserObjects) -> tuple[Request, Plan]:
    """Returns the request with its device settled by the rule alone, and its plan. That is for a search's many runs."""
    plan = Plan(request, objects)
    if plan.request.get("device") == "auto" and plan.request.get("num_devices") < 2 and (settings := _by_rule(plan)):
        request = request.overridden(settings)
        plan = Plan(request, objects)
        plan.automatic.update(settings)
    return request, plan


def doubt(population: Population, findings: Sequence[Finding]) -> str | None:
    """Returns a reason why the population's accelerator may be slower than the CPU, or None."""
    if population.settings.physics in ("warp", "simd"):  # Each has only one kind of device to run on.
        return None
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
    rivals = backends.FASTEST_FIRST.get(populations[0].device.platform, ())
    if len(rivals) < 2 or len({(one.device.platform, *_models(one)) for one in populations}) > 1:
        return ()
    tasks = placing.simulated_in(populations[0].unplaced_env)
    return rivals if tasks and all(task.backend == "auto" for task in tasks) else ()


def pace(population: Population) -> Pace:
    """Times the real training step. A run in this process then reuses the programs that this compiles."""
    programs, members = fitting.first_group(population)
    with loading.session(population.env):
        speed = members * population.iteration_steps / Stopwatch(programs).seconds("train")
    seconds = len(population.members) * population.total_steps / speed
    return Pace(population.device.platform, speed, seconds, population.setup()["physics"])


class _Race:
    """Times candidates one after another, for as long as the next could save more time than choosing takes."""

    def __init__(self, planned: Callable[[Settings], Population], runs: float) -> None:
        """The whole run is `runs` times as long as that of the population that is timed."""
        self._planned, self._runs = planned, runs
        self._timed: list[tuple[Pace, Settings, float]] = []
        self._spent = 0.0
        self.errors: dict[str, Exception] = {}
        self.passed_over: list[str] = []

    def enter(self, settings: Settings) -> None:
        if self._timed:
            leader, _, its_start = self._timed[0]
            # The leader's start is no loss, because the run reuses its programs.
            cost = self._spent - its_start + _START_SECONDS.get(settings.get("physics"), _START_SECONDS[None])
            if (most_saved := self._runs * leader.seconds) <= cost:
                self.passed_over.append(
                    f"{_name(settings)} would bring the choice to about {cost:,.0f} s, for a run of {most_saved:,.0f} s"
                )
                return
        started = time.perf_counter()
        try:
            with warnings.catch_warnings():  # The run itself warns of what concerns the winner.
                warnings.simplefilter("ignore")
                found = _checked_pace(self._planned(settings), settings.get("physics"))
            self._timed.append((found, settings, time.perf_counter() - started))
        except Exception as error:  # A driver or a plug-in may raise anything.
            self.errors[_name(settings)] = error
            self.passed_over.append(_reason(settings, error))
        self._spent += time.perf_counter() - started
        # Each device's preset has its own length of run, so only the rates compare the same work.
        self._timed.sort(key=lambda one: -one[0].steps_per_second)

    def result(self) -> tuple[Settings, list[Pace]]:
        """Returns the winner's settings, and all paces with its own first. If none started, it raises why."""
        if not self._timed:
            raise [*self.errors.values()][-1]
        return self._timed[0][1], [found for found, _, _ in self._timed]


def _by_rule(plan: Plan) -> Settings:
    leaves = (placement.belongs_on_cpu(one.unplaced_env, one.settings.physics, one.device) for one in plan.populations)
    return _CPU if all(leaves) else {}


def _checked_pace(population: Population, rival: str | None) -> Pace:
    """Refuses a `rival` back end that `auto` would not take. What is known to differ is not even compiled."""
    if rival:
        for task in placing.simulated_in(population.unplaced_env):
            if parts := backends.known_difference(task.model, rival, task._variation_range):
                raise ConfigError(f"physics={rival} differs from C MuJoCo in {parts}")
        for choice in placing.place(population.unplaced_env, rival, population.device.platform)[1]:
            if not choice.agrees:
                raise ConfigError(choice.reason)
    return pace(population)


def _name(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items()) or "the accelerator"


def _reason(settings: Settings, error: Exception) -> str:
    text = str(error).strip().partition("\n")[0]
    if isinstance(error, ConfigError):
        return text
    return f"{_name(settings)} failed to start: {text or type(error).__name__}"


def _models(population: Population) -> list[tuple[str, int]]:
    return [(models.digest(task.model), task.substeps) for task in placing.simulated_in(population.unplaced_env)]


def _key(plan: Plan, may_leave: bool) -> str:
    """Returns a name for all that the timings depend on: the work, the machine and the libraries."""
    population = plan.populations[0]
    settings = dataclasses.asdict(population.settings)
    work = (
        (population.request.env, population.request.algo),
        {name: value for name, value in settings.items() if name not in _NO_EFFECT_ON_SPEED},
        population.env_settings,
        configurable.stored_settings(population.algo),
        (len(population.members), len(plan.members)),
        _models(population),
    )
    machine = (
        population.device.device_kind,
        hardware.hardware(),
        hardware.versions(),
        description.installed(["warp-lang"]),
        description.cards(),
        [os.environ.get(name) for name in (variables.WARP_DETERMINISTIC, variables.WARP_CONTACTS, variables.WARP_ROWS)],
    )
    return hashlib.sha256(repr(("fastest physics", may_leave, work, machine)).encode()).hexdigest()
