"""Keeps the books of a run on the host: where log points fall, the rows, and the totals."""

import time
from collections.abc import Mapping

import numpy as np

from jaxrl.runs.folder import RunFolder
from jaxrl.runs.metrics import Row, Window
from jaxrl.runs.summary import Outcome
from jaxrl.training.step import MAX_CHUNK

_LOG_POINTS = 100
_CHUNK_SECONDS = 0.25


class Recorder:
    def __init__(self, total_iterations: int, iteration_steps: int, folder: RunFolder | None, started: float) -> None:
        """`started` is when the run began, by `time.perf_counter`."""
        self.outcome = Outcome()
        self.rows: list[Row] = []
        self._total, self._iteration_steps = total_iterations, iteration_steps
        self._folder, self._started = folder, started
        self._log_interval = min(-(-total_iterations // _LOG_POINTS), MAX_CHUNK)
        self._iterations = 0
        self._window = Window()

    @property
    def wall_seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def finished(self) -> bool:
        return self._iterations == self._total or self.outcome.diverged

    def next_chunk(self) -> int:
        """How many iterations to run now: up to the next log point, but few enough to answer Ctrl-C promptly."""
        prompt = int(_CHUNK_SECONDS * self.outcome.steps_per_second / self._iteration_steps)
        return min(max(prompt, 1), self._log_interval - self._window.iterations, self._total - self._iterations)

    def add(self, metrics: Mapping[str, np.ndarray], count: int, seconds: float) -> None:
        """Takes in a chunk, as far as the iteration that diverged if one did."""
        metrics = dict(metrics)
        diverged = metrics.pop("diverged")[:count]
        self.outcome.diverged = bool(diverged.any())
        count = int(diverged.argmax()) + 1 if diverged.any() else count
        self._iterations += count
        self._window.add(metrics, count)
        self.outcome.steps = self._iterations * self._iteration_steps
        self.outcome.train_seconds += seconds
        self.outcome.nonfinite_steps += int(metrics["env/nonfinite"][:count].sum())
        if self._window.iterations == self._log_interval and not self.finished:  # The last row waits for the score.
            self.flush()

    def flush(self) -> None:
        """Logs a row for the iterations since the last one, if there are any."""
        if not self._window.iterations:
            return
        row = self._window.row(self.outcome.steps, self.wall_seconds)
        if self.outcome.eval_return is not None:
            row["eval/return"] = self.outcome.eval_return
        self.rows.append(row)
        self._window = Window()
        if self._folder:
            self._folder.log(row)
