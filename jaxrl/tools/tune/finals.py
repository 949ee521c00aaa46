"""Picks the winner from the best trials, and then tests it against the starting settings on seeds of its own."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from jaxrl.tools.tune.programs import Attempt, ProgramPool
from jaxrl.tools.tune.request import LEAST_SEEDS, MOST_SEEDS, SearchSettings
from jaxrl.tools.tune.study import Completed

_RACE_SHARE, _TEST_SHARE = 0.2, 0.25
"""The shares of the time after the first compile that are kept for the race and for the test."""
_PLANNED_OVERRUN, _MOST_OVERRUN = 0.04, 0.06
"""A round of the test may be planned to end the first share past the budget, and is dropped at the second."""
_MOST_FINALISTS, _MOST_RACE_RUNS, _USUAL_SEEDS = 8, 80, 30
FIRST_TRIAL = 0
"""It is the nearest to the starting settings. It is never stopped, and always races, so that a winner has beaten it."""


@dataclasses.dataclass
class Entrant:
    """A trial's settings, or the starting ones, with a score for each seed. A seed that diverged has None."""

    trial: int | None
    settings: dict[str, Any]
    scores: list[float | None]
    nonfinite: int = 0
    """The evaluation episodes, over all its seeds, that blew up."""


class Finals:
    """Also says how much of the time the search may use before them."""

    def __init__(
        self,
        pool: ProgramPool,
        baseline: dict[str, Any],
        asked: SearchSettings,
        total_steps: int,
        left: Callable[[], float],
    ) -> None:
        """`left` returns the seconds that are left of the budget."""
        self._pool, self._asked, self.total_steps, self._left = pool, asked, total_steps, left
        self.baseline, self._time = Entrant(None, baseline, []), max(left(), 0)
        self.finalists: list[Entrant] = []
        self.winner: Entrant | None = None
        self.seeds: list[int] = []

    def spare_seconds(self, leader: dict[str, Any], least: bool = False) -> float:
        """Returns the time that is left beyond the finals with this winner, or beyond only their `least` test."""
        race = min(_RACE_SHARE * self._time, _MOST_RACE_RUNS / self._pool.width * self._batch_seconds(leader))
        return self._left() - self._test_seconds(leader, least) - (0 if least else race)

    def race(self, completed: Sequence[Completed], seed: int, goes_on: Callable[[], bool]) -> None:
        """Trains the best trials on more seeds, halving them after each, since the best of many scores is lucky."""
        width, leader = self._pool.width, completed[0].settings
        runs = (self._left() - self._test_seconds(leader)) / self._batch_seconds(leader) * width
        count = min(max(2 * int(runs / 5), 2), _MOST_FINALISTS)  # Halving them takes about twice as many runs.
        first = [trial for trial in completed[count:] if trial.number == FIRST_TRIAL]
        chosen = [*completed[: count - len(first)], *first]
        racing = self.finalists = [Entrant(one.number, one.settings, [one.score], one.nonfinite) for one in chosen]
        while len(racing) > 1:
            seeds = range(seed, seed + max(width // len(racing), 1))
            needed = self._round_seconds([entrant.settings for entrant in racing], len(seeds))
            has_time = self._left() - needed >= self._test_seconds(racing[0].settings)
            if not (has_time and self._train(racing, seeds, goes_on)):
                break
            racing = sorted(racing, key=self._merit, reverse=True)[: max(math.ceil(len(racing) / 2), 2)]
            seed = seeds.stop
        self.winner = Entrant(racing[0].trial, racing[0].settings, [])

    def test(self, seed: int, goes_on: Callable[[], bool]) -> bool:
        """Trains both sides on the same new seeds, and returns whether it came to an end.

        How many seeds that is depends on the clock alone and never on the scores, which would bias the verdict.
        """
        assert self.winner
        sides, each = [self.winner, self.baseline], self._seeds_in_a_round(self.winner.settings)
        least, most = self._asked.num_seeds or LEAST_SEEDS, self._asked.num_seeds or MOST_SEEDS

        def may_go_on(least_left: float) -> bool:
            return goes_on() and (len(self.seeds) < least or self._left() >= least_left)

        while len(self.seeds) < most:
            seeds = range(seed + len(self.seeds), seed + min(len(self.seeds) + each, most))
            needed = self._round_seconds([side.settings for side in sides], each)
            if not may_go_on(max(needed / 2, needed - _PLANNED_OVERRUN * self._asked.seconds)):
                break
            if not self._train(sides, seeds, lambda: may_go_on(-_MOST_OVERRUN * self._asked.seconds)):
                break
            self.seeds += seeds
        return goes_on()

    def least_seconds(self) -> float:
        """Returns the time for one batch of trials and the shortest test."""
        return self._batch_seconds(self.baseline.settings) + self._test_seconds(self.baseline.settings, least=True)

    def _train(self, entrants: Sequence[Entrant], seeds: range, goes_on: Callable[[], bool]) -> bool:
        """Adds each seed's score to each entrant, or none at all if it is cut short."""
        attempts = [[Attempt(entrant.settings, seed) for seed in seeds] for entrant in entrants]
        alike: dict[str, list[Attempt]] = {}
        for attempt in (attempt for own in attempts for attempt in own):
            alike.setdefault(self._pool.choice(attempt.settings), []).append(attempt)
        for same in alike.values():
            for first in range(0, len(same), self._pool.width):
                batch = same[first : first + self._pool.width]
                if not self._pool.program(batch[0].settings).train(batch, self.total_steps, 1.0, goes_on):
                    return False
        for entrant, own in zip(entrants, attempts, strict=True):
            entrant.scores += [attempt.score for attempt in own]
            entrant.nonfinite += sum(attempt.nonfinite for attempt in own)
        return True

    def _merit(self, entrant: Entrant) -> tuple[float, ...]:
        scores = [score for score in entrant.scores if score is not None]
        judged = min(scores) if self._asked.objective == "worst" else statistics.fmean(scores)
        return -entrant.scores.count(None), not entrant.nonfinite, judged

    def _batch_seconds(self, settings: dict[str, Any]) -> float:
        return self._pool.seconds(settings, self.total_steps)

    def _round_seconds(self, entrants: Sequence[dict[str, Any]], seeds: int) -> float:
        choices = [self._pool.choice(settings) for settings in entrants]
        return sum(
            math.ceil(choices.count(choice) * seeds / self._pool.width) * self._batch_seconds(settings)
            for choice, settings in dict(zip(choices, entrants, strict=True)).items()
        )

    def _seeds_in_a_round(self, winner: dict[str, Any]) -> int:
        """Returns the fewest seeds for which both sides together leave no place in a batch idle."""
        share_a_program = self._pool.choice(winner) == self._pool.choice(self.baseline.settings)
        width = self._pool.width
        return width // 2 if share_a_program and width % 2 == 0 else width

    def _test_seconds(self, winner: dict[str, Any], least: bool = False) -> float:
        each = self._seeds_in_a_round(winner)

        def seconds(seeds: int) -> float:
            return math.ceil(seeds / each) * self._round_seconds([winner, self.baseline.settings], each)

        if least or self._asked.num_seeds:
            return seconds(self._asked.num_seeds or LEAST_SEEDS)
        return max(seconds(LEAST_SEEDS), min(_TEST_SHARE * self._time, seconds(_USUAL_SEEDS)))
