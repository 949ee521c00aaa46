"""Runs the trials by successive halving (Li et al. 2020): at each stage, those that are far behind stop."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.tools.tune import study as statuses
from jaxrl.tools.tune.finals import Finals
from jaxrl.tools.tune.programs import Attempt, ProgramPool
from jaxrl.tools.tune.space import Space
from jaxrl.tools.tune.study import Study

STAGES = (1 / 9, 1 / 3, 1.0)
"""The shares of `total_steps` at which a trial is scored."""
_NEVER_STOPPED, _LEADERS = 8, 2
"""The first trials all train to the end, to show how those that end best begin. No trial that begins as well as one of
the leaders is stopped. Where a slow start pays off late, the best third alone would be of the wrong trials."""
_MOST_REFUSALS = 100
"""A search ends with an error when this many trials in a row had settings that cannot work."""


class Halving:
    """Trials that go on wait until they fill a batch, so that the places of those that stopped are never idle."""

    def __init__(self, study: Study, space: Space, pool: ProgramPool, finals: Finals, first_seed: int) -> None:
        self._study, self._space, self._pool = study, space, pool
        self._finals, self._first_seed = finals, first_seed
        self._waiting: dict[tuple[str, float], list[Attempt]] = collections.defaultdict(list)
        self._numbers: dict[Attempt, int] = {}
        self._latest = space.starting_values
        """The settings of the latest new trial."""
        self._leader = next((trial.settings for trial in study.completed()), None)
        self._refusals, self._has_begun = 0, False

    def run(self, goes_on: Callable[[], bool]) -> None:
        """Trains trials until what is left of the time is needed for the finals, or until `goes_on` says no."""

        def has_time() -> bool:
            return goes_on() and (self._leader is None or self._finals.spare_seconds(self._leader, least=True) > 0)

        while has_time() and (batch := self._next_batch()) is not None:
            if batch:
                stage = next(stage for stage in STAGES if stage > batch[0].progress)
                if self._pool.program(batch[0].settings).train(batch, self._finals.total_steps, stage, has_time):
                    self._judge(batch, stage)
        self._study.end_the_rest()

    def _next_batch(self) -> list[Attempt] | None:
        """Returns the trials to train next, of which there may be none just now, or None when the time is up."""
        width = self._pool.width
        queues = [one for one in self._waiting.values() if one and self._fits(one[0].settings, one[0].progress)]
        queues.sort(key=lambda queue: (len(queue) >= width, queue[0].progress, len(queue)))
        is_crowded = sum(map(len, queues)) >= 2 * width  # Each waiting trial holds a whole training state.
        if self._leader and not self._fits(self._latest, 0):
            self._latest = self._leader  # Its program may be faster.
        if not (queues and (len(queues[-1]) >= width or is_crowded)) and self._fits(self._latest, 0):
            return self._new_trials()
        if not queues:
            return None
        queues[-1].sort(key=lambda attempt: attempt.score or 0)
        return [queues[-1].pop() for _ in range(min(width, len(queues[-1])))]

    def _fits(self, settings: dict[str, Any], progress: float) -> bool:
        """Returns whether there is time to train such a trial to the end.

        Until one trial has got there, the finals give up time for that, and the first batch runs in any case.
        """
        stops = sum(stage > progress for stage in STAGES)
        needed = self._pool.seconds(settings, (1 - progress) * self._finals.total_steps, stops)
        if self._leader is None:
            return bool(progress) or not self._has_begun or self._finals.spare_seconds(settings, least=True) >= needed
        return min(self._finals.spare_seconds(one) for one in (settings, self._leader)) >= needed

    def _new_trials(self) -> list[Attempt]:
        """Asks for a batch of trials that share a program. A search's first is the nearest to the starting settings."""
        pool, fixed = self._pool, self._static_settings()
        if self._study.is_empty:
            fixed = {key: self._space.ranges[key].nearest(value) for key, value in self._space.starting_values.items()}
        batch: list[Attempt] = []
        for _ in range(pool.width):
            number, settings = self._study.ask(fixed, self._leader or self._space.starting_values)
            try:
                if batch or self._fits(settings, 0):  # For a program that is not compiled yet, this is a guess.
                    pool.program(settings).member(settings)
            except ConfigError as error:
                self._refuse(number, error)
                break
            if not (batch or self._fits(settings, 0)):
                self._study.end(number, statuses.STOPPED, reason="too slow for the time that was left")
                break
            batch.append(Attempt(settings, self._first_seed + number))
            self._numbers[batch[-1]], self._latest, self._refusals, self._has_begun = number, settings, 0, True
            fixed = pool.static_part(settings)
        return batch

    def _static_settings(self) -> dict[str, Any]:
        """Returns the static settings that the next batch must have. The sampler picks the others.

        A program is kept until it has trained for as long as it compiled, and when there is no time for another. The
        sampler would take its many trials for evidence, so each untried choice comes first, one at a time.
        """
        pool, ranges = self._pool, self._space.ranges
        latest = pool.static_part(self._latest)
        nearest = {key: ranges[key].nearest(value) for key, value in latest.items()}
        if pool.is_compiled(self._latest) and nearest == latest:
            program = pool.program(self._latest)
            spare = self._finals.spare_seconds(self._leader or self._latest) - program.seconds(self._finals.total_steps)
            if program.train_seconds < program.compile_seconds or spare < 2 * program.compile_seconds:
                return latest
        untried = ({key: one} for key in latest if ranges[key].kind == "choice" for one in self._study.untried(key))
        return next((nearest | change for change in untried), {})

    def _refuse(self, number: int, error: ConfigError) -> None:
        self._study.end(number, statuses.REFUSED, reason=str(error))
        self._refusals += 1
        if self._refusals >= _MOST_REFUSALS:
            raise ConfigError(f"{_MOST_REFUSALS} trials in a row had settings that cannot work. The last: {error}")

    def _judge(self, batch: list[Attempt], stage: float) -> None:
        # Optuna files scores under their step, which must differ between the stages however short a trial is.
        steps = max(round(stage * self._finals.total_steps), STAGES.index(stage) + 1)
        scores = {attempt: attempt.score for attempt in batch if attempt.score is not None}
        for attempt, score in scores.items():
            self._study.report(self._numbers[attempt], steps, score)
        enough = self._study.scores_of_the_best(_LEADERS, steps)
        if scores and self._leader is None and not any(self._waiting.values()):
            enough.append(max(scores.values()))  # The better trials were lost, as in a kill.

        def is_behind(attempt: Attempt) -> bool:
            rivals = self._study.scores_of_rivals(self._numbers[attempt], steps)
            return scores[attempt] < min([float(np.quantile(rivals, 2 / 3, method="higher")), *enough])

        for attempt in batch:
            if attempt not in scores:
                status = statuses.DIVERGED
            elif stage == 1:
                status = statuses.COMPLETE
            elif attempt.has_learned and self._numbers[attempt] >= _NEVER_STOPPED and is_behind(attempt):
                status = statuses.STOPPED
            else:
                self._waiting[self._pool.choice(attempt.settings), stage].append(attempt)
                continue
            blown_up = {"eval_nonfinite": attempt.nonfinite} if attempt.nonfinite else {}
            self._study.end(self._numbers.pop(attempt), status, attempt.score, seed=attempt.seed, **blown_up)
        if stage == 1:
            self._leader = next((trial.settings for trial in self._study.completed()), None)
