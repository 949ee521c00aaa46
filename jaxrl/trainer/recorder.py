"""Keeps a group's record and its log up to date, and decides when to log, evaluate and write a checkpoint."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config.settings import checkpoint_interval
from jaxrl.envs.adapters.gymnasium.host_env import HostEnv
from jaxrl.loop.step import MAX_CHUNK
from jaxrl.storage.log import Log
from jaxrl.storage.metrics import Row, Window
from jaxrl.storage.records import GroupRecord, MemberRecord
from jaxrl.trainer import info_metrics
from jaxrl.trainer.plan import Population

_LOG_POINTS = 100
_MOST_STEPS_PER_ROW = 1_000_000
_CHUNK_SECONDS = 0.25


class Recorder:
    """Rows and evaluations fall due by the iteration alone, so a resumed run has the same as an unbroken one."""

    def __init__(self, record: GroupRecord, population: Population, log: Log, clock: Callable[[], float]) -> None:
        """`clock` returns the seconds since the run began."""
        self.record, self._log, self.clock = record, log, clock
        iterations, iteration_steps, settings = population.iterations, population.iteration_steps, population.settings
        self._last_iteration, self._iteration_steps, self._settings = iterations, iteration_steps, settings
        self.total_steps, self._population = population.total_steps, population
        self._log_interval = min(-(-iterations // _LOG_POINTS), -(-_MOST_STEPS_PER_ROW // iteration_steps))
        self._checkpoint_steps, self._checkpoint_seconds = checkpoint_interval(settings.checkpoint_every)
        self._iteration_seconds = _CHUNK_SECONDS
        # An evaluation always ends a row, so with a row still open, one that fell due at this step has not been made.
        unlogged = iteration_steps if any(one.steps > one.logged_steps for one in record.live) else 0
        self._schedule_evaluation(record.steps - unlogged)
        self._scores: dict[int, Row] = {}
        self.schedule_checkpoint()
        for member in record.members:  # A resume may raise the target.
            if member.reached_target and (member.eval_return or 0) < settings.target_return:
                member.seconds_to_target = None
        if not self.trained:  # A run that is extended has a new last policy to score.
            for member in record.live:
                member.eval_return, member.eval_cut, member.eval_nonfinite = None, 0, 0

    @property
    def trained(self) -> bool:
        has_arrived = self._population.has_reached_target(self.record.members)
        return self._iterations == self._last_iteration or not self.record.live or has_arrived

    @property
    def replacement_due(self) -> bool:
        """Whether PBT acts on the evaluation that is due."""
        return self._iterations == self._next_replacement < self._last_iteration

    @property
    def evaluation_due(self) -> bool:
        if not (self._settings.eval_episodes and self.record.live):
            return False
        return not self.record.live[0].is_evaluated if self.trained else self._iterations == self._next_evaluation

    @property
    def finished(self) -> bool:
        return self.trained and not self.evaluation_due

    @property
    def checkpoint_due(self) -> bool:
        late = 0 < self._checkpoint_seconds <= time.perf_counter() - self._last_checkpoint
        return not self.trained and (late or self._iterations == self._next_checkpoint)

    def schedule_checkpoint(self) -> None:
        self._next_checkpoint = self._after(self._checkpoint_steps, self.record.steps)
        self._last_checkpoint = time.perf_counter()

    def next_chunk(self) -> int:
        """Returns how many iterations to run now: up to the next thing due, but few enough to answer Ctrl-C soon."""
        # Speed is judged by the latest chunk, since an off-policy run slows down a hundredfold after its warm-up.
        prompt = int(_CHUNK_SECONDS / self._iteration_seconds)
        to_row = self._log_interval - self._iterations % self._log_interval
        to_stop = min(self._next_evaluation, self._next_checkpoint) - self._iterations
        return min(max(prompt, 1), to_row, to_stop, MAX_CHUNK)

    def add(self, metrics: Mapping[str, Any], count: int, seconds: float) -> None:
        """Records a chunk's metrics, each [members, iterations], up to the iteration in which a member diverged."""
        self._iteration_seconds = seconds / count
        self.record.train_seconds += seconds
        if isinstance(env := self._population.env, HostEnv):
            metrics = info_metrics.named(metrics, env.host.info_columns)
        for index, member in enumerate(self.record.members):
            if member.is_live:
                diverged = metrics["diverged"][index, :count]
                member.diverged = bool(diverged.any())
                taken = int(diverged.argmax()) + 1 if member.diverged else count
                member.window.add({name: one[index, :taken] for name, one in metrics.items() if name != "diverged"})
                member.steps += taken * self._iteration_steps
                member.nonfinite_steps += int(metrics["env/nonfinite"][index, :taken].sum())

    def add_scores(
        self, scores: np.ndarray, cut: np.ndarray, nonfinite: np.ndarray, policies: Policy, best: Policy
    ) -> Policy:
        """Records an evaluation, and returns each member's best policy so far.

        `cut` and `nonfinite` count its episodes that were unfinished and that blew up. A score of −∞ is none.
        """
        improved, members = np.zeros(len(scores), bool), self.record.members
        self._schedule_evaluation(self.record.steps)
        live = [index for index, member in enumerate(members) if member.is_live]
        for index in live:
            if scores[index] >= self._settings.target_return:
                members[index].seconds_to_target = round(self.clock(), 3)
        trained = self.trained
        for index in live:
            member, counts = members[index], (int(cut[index]), int(nonfinite[index]))
            score = float(scores[index]) if np.isfinite(scores[index]) else None
            faults = zip(("eval/cut_episodes", "eval/nonfinite_episodes"), counts, strict=True)
            self._scores[member.member] = {"eval/return": score} | {name: count for name, count in faults if count}
            if trained or member.reached_target:
                member.eval_return, (member.eval_cut, member.eval_nonfinite) = score, counts
            if score is not None and (member.best_return is None or score >= member.best_return):
                member.best_return, member.best_step, improved[index] = score, member.steps, True
                member.best_cut, member.best_nonfinite = counts
        return jax.tree.map(lambda new, old: np.where(improved, new.T, old.T).T, policies, best)

    def log_due(self) -> None:
        due = self.finished or self._scores or self._iterations % self._log_interval == 0
        logged = [one for one in self.record.members if one.steps > one.logged_steps and (due or one.diverged)]
        self._log.add([self._row(member) for member in logged])
        for member in logged:
            member.window, member.logged_steps = Window(), member.steps
        self._scores = {}

    def log_rest(self) -> None:
        """Logs the iterations since the last row of a run that stops early. A resume takes those rows back."""
        self._log.add([self._row(member) for member in self.record.members if member.steps > member.logged_steps])

    def latest_rows(self) -> list[Row]:
        """Returns the last row of each member that is still training, or of every member if none is."""
        return [row for member in self.record.live or self.record.members for row in self._log.rows[member.member][-1:]]

    @property
    def _iterations(self) -> int:
        return self.record.steps // self._iteration_steps

    def _row(self, member: MemberRecord) -> Row:
        return member.open_row(self.clock()) | self._scores.get(member.member, {})

    def _schedule_evaluation(self, steps: int) -> None:
        self._next_replacement = self._after(self._population.pbt.every, steps)
        self._next_evaluation = min(self._after(self._population.evaluation_interval, steps), self._next_replacement)

    def _after(self, every: int, steps: int) -> int:
        """Returns the first iteration to reach the next multiple of `every` after `steps`, or the run's last."""
        if not every:
            return self._last_iteration
        return min(-(-(steps // every + 1) * every // self._iteration_steps), self._last_iteration)
