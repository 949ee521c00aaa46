"""Keeps the books of a run on the host: where log points and evaluations fall, the rows, and the totals."""

import time
from collections.abc import Mapping

import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config.settings import RunSettings
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.metrics import Row, Window
from jaxrl.runs.result import Progress
from jaxrl.runs.summary import Outcome
from jaxrl.training.state import TrainState
from jaxrl.training.step import MAX_CHUNK

_LOG_POINTS = 100
_MOST_STEPS_IN_A_ROW = 1_000_000
_CHUNK_SECONDS = 0.25


class Recorder:
    def __init__(
        self, iterations: int, iteration_steps: int, settings: RunSettings, folder: RunFolder | None, started: float
    ) -> None:
        """`started` is when the run began, by `time.perf_counter`."""
        self.outcome = Outcome()
        self.rows: list[Row] = []
        self.best_policy: Policy | None = None
        self._total, self._iteration_steps, self._settings = iterations, iteration_steps, settings
        self._folder, self._started = folder, started
        self._log_interval = min(-(-iterations // _LOG_POINTS), -(-_MOST_STEPS_IN_A_ROW // iteration_steps))
        self._iterations = 0
        self._iteration_seconds = _CHUNK_SECONDS
        self._next_evaluation = self._evaluation_after(0)
        self._window = Window()
        self._score: float | None = None

    @property
    def wall_seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def finished(self) -> bool:
        return self._iterations == self._total or self.outcome.diverged

    @property
    def evaluation_due(self) -> bool:
        possible = self._settings.eval_episodes > 0 and not self.outcome.diverged
        return possible and self._iterations == self._next_evaluation

    def next_chunk(self) -> int:
        """How many iterations to run now: up to the next row, but few enough to answer Ctrl-C promptly."""
        # Speed is judged by the latest chunk, since an off-policy run slows down a hundredfold after its warm-up.
        prompt = int(_CHUNK_SECONDS / self._iteration_seconds)
        to_row = self._log_interval - self._iterations % self._log_interval
        return min(max(prompt, 1), to_row, self._next_evaluation - self._iterations, MAX_CHUNK)

    def add(self, metrics: Mapping[str, np.ndarray], count: int, seconds: float) -> None:
        """Takes in a chunk, as far as the iteration that diverged if one did."""
        metrics = dict(metrics)
        self._iteration_seconds = seconds / count
        diverged = metrics.pop("diverged")[:count]
        self.outcome.diverged = bool(diverged.any())
        count = int(diverged.argmax()) + 1 if diverged.any() else count
        self._iterations += count
        self._window.add({name: values[:count] for name, values in metrics.items()})
        self.outcome.steps = self._iterations * self._iteration_steps
        self.outcome.train_seconds += seconds
        self.outcome.nonfinite_steps += int(metrics["env/nonfinite"][:count].sum())

    def add_score(self, score: float, policy: Policy) -> None:
        outcome, self._score = self.outcome, score
        self._next_evaluation = self._evaluation_after(outcome.steps)
        if self.finished:
            outcome.eval_return = score
        if outcome.best_return is None or score >= outcome.best_return:
            outcome.best_return, outcome.best_step, self.best_policy = score, outcome.steps, policy

    def flush(self, only_if_due: bool = False) -> None:
        """Logs a row for the iterations since the last one, if there are any."""
        due = self.finished or self._score is not None or self._iterations % self._log_interval == 0
        if not self._window.iterations or (only_if_due and not due):
            return
        row = self._window.row(self.outcome.steps, self.wall_seconds)
        self.rows.append(row if self._score is None else {**row, "eval/return": self._score})
        self._window, self._score = Window(), None
        if self._folder:
            self._folder.log(self.rows[-1])

    def progress(self, state: TrainState) -> Progress:
        outcome, row = self.outcome, dict(self.rows[-1]) if self.rows else {}
        return Progress(outcome.steps, self._total * self._iteration_steps, outcome.steps_per_second, row, state)

    def _evaluation_after(self, steps: int) -> int:
        """The first iteration to reach the next multiple of `eval_every`, or the last of the run."""
        every = self._settings.eval_every
        return min(-(-(steps // every + 1) * every // self._iteration_steps), self._total) if every else self._total
