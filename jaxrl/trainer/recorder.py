"""Keeps a batch's record on the host: where log points and evaluations fall, the rows, and the best policies."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config.settings import RunSettings, checkpoint_interval
from jaxrl.loop.step import MAX_CHUNK
from jaxrl.storage.log import Log
from jaxrl.storage.metrics import Row, Window
from jaxrl.storage.records import GroupRecord, MemberRecord

_LOG_POINTS = 100
_MOST_STEPS_IN_A_ROW = 1_000_000
_CHUNK_SECONDS = 0.25


class Recorder:
    """What falls due when depends on the iteration alone, so a resumed run logs and scores as an unbroken one does."""

    def __init__(
        self,
        record: GroupRecord,
        iterations: int,
        iteration_steps: int,
        settings: RunSettings,
        log: Log,
        clock: Callable[[], float],
    ) -> None:
        """`clock` gives the run's wall time."""
        self.record, self._log, self._clock = record, log, clock
        self._total, self._iteration_steps, self._settings = iterations, iteration_steps, settings
        self._log_interval = min(-(-iterations // _LOG_POINTS), -(-_MOST_STEPS_IN_A_ROW // iteration_steps))
        self._checkpoint_steps, self._checkpoint_seconds = checkpoint_interval(settings.checkpoint_every)
        self._iteration_seconds = _CHUNK_SECONDS
        # An evaluation always ends a row, so with a row still open, one that fell due at this step has not been made.
        unlogged = iteration_steps if any(one.steps > one.logged_steps for one in record.live) else 0
        self._next_evaluation = self._after(settings.eval_every, record.steps - unlogged)
        self._scores: dict[int, Row] = {}
        self.checkpointed()
        if not self.trained:  # A run that is extended has a new last policy to score.
            for outcome in record.members:
                outcome.eval_return, outcome.eval_cut = None, 0

    @property
    def total_steps(self) -> int:
        return self._total * self._iteration_steps

    @property
    def trained(self) -> bool:
        return self._iterations == self._total or not self.record.live

    @property
    def evaluation_due(self) -> bool:
        if not (self._settings.eval_episodes and self.record.live):
            return False
        return self.record.live[0].eval_return is None if self.trained else self._iterations == self._next_evaluation

    @property
    def finished(self) -> bool:
        return self.trained and not self.evaluation_due

    @property
    def checkpoint_due(self) -> bool:
        late = 0 < self._checkpoint_seconds <= time.perf_counter() - self._last_checkpoint
        return not self.trained and (late or self._iterations == self._next_checkpoint)

    def stamp(self) -> None:
        self.record.wall_seconds = self._clock()

    def checkpointed(self) -> None:
        self._next_checkpoint = self._after(self._checkpoint_steps, self.record.steps)
        self._last_checkpoint = time.perf_counter()

    def next_chunk(self) -> int:
        """How many iterations to run now: up to the next thing due, but few enough to answer Ctrl-C promptly."""
        # Speed is judged by the latest chunk, since an off-policy run slows down a hundredfold after its warm-up.
        prompt = int(_CHUNK_SECONDS / self._iteration_seconds)
        to_row = self._log_interval - self._iterations % self._log_interval
        to_stop = min(self._next_evaluation, self._next_checkpoint) - self._iterations
        return min(max(prompt, 1), to_row, to_stop, MAX_CHUNK)

    def add(self, metrics: Mapping[str, Any], count: int, seconds: float) -> None:
        """Takes in a chunk's metrics [members, iterations], for each member as far as the iteration that diverged."""
        self._iteration_seconds = seconds / count
        self.record.train_seconds += seconds
        for index, outcome in enumerate(self.record.members):
            if not outcome.diverged:
                diverged = metrics["diverged"][index, :count]
                outcome.diverged = bool(diverged.any())
                taken = int(diverged.argmax()) + 1 if outcome.diverged else count
                outcome.window.add({name: one[index, :taken] for name, one in metrics.items() if name != "diverged"})
                outcome.steps += taken * self._iteration_steps
                outcome.nonfinite_steps += int(metrics["env/nonfinite"][index, :taken].sum())

    def add_scores(self, scores: np.ndarray, cut: np.ndarray, policies: Policy, best: Policy) -> Policy:
        """Returns each member's best policy so far. `cut` counts its episodes that had not ended at the limit."""
        improved, trained = np.zeros(len(scores), bool), self.trained
        self._next_evaluation = self._after(self._settings.eval_every, self.record.steps)
        for index, (outcome, score) in enumerate(zip(self.record.members, scores.tolist(), strict=True)):
            if not outcome.diverged:
                count = int(cut[index])
                self._scores[outcome.member] = {"eval/return": score} | ({"eval/cut_episodes": count} if count else {})
                outcome.eval_return, outcome.eval_cut = (score, count) if trained else (None, 0)
                if outcome.best_return is None or score >= outcome.best_return:
                    outcome.best_return, outcome.best_step, improved[index] = score, outcome.steps, True
                    outcome.best_cut = count
        return jax.tree.map(lambda new, old: np.where(improved, new.T, old.T).T, policies, best)

    def log_due(self) -> None:
        due = self.finished or self._scores or self._iterations % self._log_interval == 0
        logged = [one for one in self.record.members if one.steps > one.logged_steps and (due or one.diverged)]
        self._log.add([self._row(outcome) for outcome in logged])
        for outcome in logged:
            outcome.window, outcome.logged_steps = Window(), outcome.steps
        self._scores = {}

    def log_rest(self) -> None:
        """Logs the iterations since the last row of a run that stops early. A resume takes those rows back."""
        self._log.add([self._row(outcome) for outcome in self.record.members if outcome.steps > outcome.logged_steps])

    def latest_rows(self) -> list[Row]:
        """Of the members that have not diverged, or of all if none is left."""
        return [
            row for outcome in self.record.live or self.record.members for row in self._log.rows[outcome.member][-1:]
        ]

    @property
    def _iterations(self) -> int:
        return self.record.steps // self._iteration_steps

    def _row(self, outcome: MemberRecord) -> Row:
        row = outcome.window.row(outcome.member, outcome.steps, self._clock())
        return row | self._scores.get(outcome.member, {})

    def _after(self, every: int, steps: int) -> int:
        """The first iteration to reach the next multiple of `every` after `steps`, or the last of the run."""
        if not every:
            return self._total
        return min(-(-(steps // every + 1) * every // self._iteration_steps), self._total)
