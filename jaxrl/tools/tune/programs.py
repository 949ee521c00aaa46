"""Trains trials side by side, a stage at a time, and knows how long that takes."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl import configurable
from jaxrl.config.request import Request, section
from jaxrl.envs import loading
from jaxrl.loop.programs import Programs
from jaxrl.loop.step import MAX_CHUNK
from jaxrl.machine import cores
from jaxrl.tools.tune.space import Space
from jaxrl.trainer import fitting, signals
from jaxrl.trainer.combinations import UserObjects
from jaxrl.trainer.plan import Member, Plan, Population
from jaxrl.trainer.stopwatch import Stopwatch

_CHUNK_SECONDS = 0.25
_MEMORY_SECONDS = 3.0
"""A program's speed is that of about this much of its latest training."""
_MOST_PROGRAMS = 6
"""No more stay compiled, so that a long search over static settings does not fill the memory."""
_WIDTH_ON_AN_ACCELERATOR = 16


@dataclasses.dataclass(eq=False)
class Attempt:
    """One seed with one value for each searched setting, on its way through training."""

    settings: dict[str, Any]
    seed: int
    progress: float = 0.0
    """The share of `total_steps` that it has trained for."""
    state: dict[str, np.ndarray] | None = None
    score: float | None = None
    """The mean return at its `progress`. It is None if the attempt has diverged, or blow-ups left it no score."""
    nonfinite: int = 0
    """The episodes of that evaluation that blew up."""
    has_learned: bool = False
    """Whether it has got past an off-policy warm-up, before which its score says nothing of its settings."""


class Program:
    """The compiled program for one choice of the static settings, with its measured speed."""

    def __init__(self, population: Population) -> None:
        """Compiles it, and times a few iterations and an evaluation."""
        started, self.population = time.perf_counter(), population
        fitting.check(population)
        self._programs = fitting.programs_for(population, population.members, len(population.members)).compile()
        fitting.check(population, self._programs)
        with loading.session(population.env):
            self._iteration_seconds = Stopwatch(self._programs).seconds("train")
            before = time.perf_counter()
            self._programs.score(self._programs.start())
        self._stop_seconds = time.perf_counter() - before
        self.compile_seconds, self.train_seconds = time.perf_counter() - started, 0.0

    def seconds(self, steps: float, stops: int = 1) -> float:
        """Returns how long a batch takes to train for these steps, and to be scored `stops` times."""
        return math.ceil(steps / self.population.iteration_steps) * self._iteration_seconds + stops * self._stop_seconds

    def train(
        self, attempts: Sequence[Attempt], total_steps: int, progress: float, goes_on: Callable[[], bool]
    ) -> bool:
        """Trains attempts that have got equally far up to `progress`, and scores them. Returns False if cut short."""
        started, population, training = time.perf_counter(), self.population, 0.0
        iterations = -(-total_steps // population.iteration_steps)
        programs = self._programs_for(attempts, iterations)
        left = math.ceil(progress * iterations) - math.ceil(attempts[0].progress * iterations)
        diverged = np.zeros(len(attempts), bool)
        with loading.session(population.env), cores.taking_turns():
            state = programs.restore(self._joined(attempts)) if attempts[0].progress else programs.start()
            while left and not diverged.all():
                if not goes_on():
                    return False
                count = min(int(_CHUNK_SECONDS / self._iteration_seconds) or 1, left, MAX_CHUNK)
                before = time.perf_counter()
                state, metrics = programs.train(state, diverged.tolist(), count)
                seconds, left = time.perf_counter() - before, left - count
                diverged |= metrics["diverged"][:, :count].any(axis=1)
                training += seconds
                if metrics["train/updates"][0, :count].all():
                    weight = min(seconds / _MEMORY_SECONDS, 1)
                    self._iteration_seconds += weight * (seconds / count - self._iteration_seconds)
                for attempt, updates in zip(attempts, metrics["train/updates"], strict=True):
                    attempt.has_learned |= bool(updates[:count].any())
            scores = np.full(len(attempts), np.nan) if diverged.all() else programs.score(state)
            arrays = programs.snapshot(state, copy=False) if progress < 1 else None
        for index, attempt in enumerate(attempts):
            own = index if len(population.members) > 1 else ...
            attempt.state = arrays and {name: np.array(array[own]) for name, array in arrays.items()}
            attempt.progress = progress
            attempt.nonfinite = 0 if diverged[index] else int(programs.nonfinite_episodes[index])
            attempt.score = float(scores[index]) if np.isfinite(scores[index]) and not diverged[index] else None
        self.train_seconds += time.perf_counter() - started
        # A better policy's episodes last longer, so a slow stop counts at once and a quick one by degrees.
        stop = time.perf_counter() - started - training
        self._stop_seconds = max(stop, 0.8 * self._stop_seconds + 0.2 * stop)
        return True

    def member(self, settings: Mapping[str, Any], seed: int = 0) -> Member:
        """Raises ConfigError if the algorithm refuses these settings together."""
        algo, own = self.population.algo, configurable.settings(self.population.algo)
        floats = {name: value for name, value in section("algo.", settings).items() if type(own[name]) is float}
        algo = algo.replace(**floats)
        algo.check(self.population.spec)
        return Member(0, seed, {}, algo, {})

    def _programs_for(self, attempts: Sequence[Attempt], iterations: int) -> Programs:
        starts = [self.population.start(self.member(attempt.settings, attempt.seed)) for attempt in attempts]
        return self._programs.with_starts([start._replace(iterations=np.int32(iterations)) for start in starts])

    def _joined(self, attempts: Sequence[Attempt]) -> dict[str, np.ndarray]:
        states = [attempt.state or {} for attempt in attempts]
        if len(self.population.members) == 1:
            return states[0]
        return {name: np.stack([state[name] for state in states]) for name in states[0]}


class ProgramPool:
    """Has a program for each choice of the static settings that is in use. All of them are equally wide."""

    def __init__(self, request: Request, objects: UserObjects, start: Population, space: Space, width: int):
        """`start` has the starting settings, and a `width` of 0 asks for one that suits the device."""
        self._request, self._objects, self._static = request, objects, space.static
        self._not_traced_at_start = space.not_traced_at_start
        self.width = width or _usual_width(start)
        self._programs: dict[str, Program] = {}
        self._first_choice: str | None = None
        self.compile_seconds = 0.0

    def choice(self, settings: Mapping[str, Any]) -> str:
        """Returns a text that is the same for settings which share a program."""
        return repr((self.static_part(settings), list(self._newly_traced(settings))))

    def _newly_traced(self, settings: Mapping[str, Any]) -> dict[str, float]:
        """Returns the numbers that stand where the starting settings have a schedule or None. Any share a program."""
        return {key: settings[key] for key in self._not_traced_at_start if type(settings[key]) is float}

    def static_part(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: settings[key] for key in self._static}

    def program(self, settings: Mapping[str, Any]) -> Program:
        """Returns the program for these settings, and compiles it if need be. The first is always kept."""
        choice = self.choice(settings)
        program = self._programs.pop(choice, None)
        if program is None:
            own = self.static_part(settings) | self._newly_traced(settings)
            request = self._request.overridden({**own, "num_seeds": self.width})
            population = Plan(request, self._objects).populations[0]
            if self._programs:
                signals.wait_for("the compile to end")
            if len(self._programs) >= _MOST_PROGRAMS:
                del self._programs[next(one for one in self._programs if one != self._first_choice)]
                jax.clear_caches()
            program = Program(population)
            self.compile_seconds += program.compile_seconds
        self._programs[choice], self._first_choice = program, self._first_choice or choice
        return program

    def seconds(self, settings: Mapping[str, Any], steps: float, stops: int = 1) -> float:
        """Returns how long a batch would take. A program that is yet to be compiled is judged by the slowest."""
        if program := self._programs.get(self.choice(settings)):
            return program.seconds(steps, stops)
        return max(one.compile_seconds + one.seconds(steps, stops) for one in self._programs.values())

    def is_compiled(self, settings: Mapping[str, Any]) -> bool:
        return self.choice(settings) in self._programs


def _usual_width(start: Population) -> int:
    """One member nearly fills a CPU's core, and an accelerator takes many. Waiting trials need memory too."""
    devices = len(jax.devices(start.device.platform)[: start.settings.num_devices or None])
    wanted = devices * _WIDTH_ON_AN_ACCELERATOR if start.device.platform != "cpu" else max(devices, 2)
    return max(min(wanted, fitting.members_that_fit(start) // 2), 1)
