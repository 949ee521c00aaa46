"""Drives one group, the members that train side by side, chunk by chunk."""

import contextlib
import copy
import time
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrl.envs import loading
from jaxrl.loop import hosts, memory
from jaxrl.loop.programs import Programs
from jaxrl.loop.state import TrainState
from jaxrl.physics import redoing
from jaxrl.storage.checkpoint_files import Checkpoint
from jaxrl.storage.checkpoints import WriteError
from jaxrl.storage.metrics import Row
from jaxrl.storage.saver import Saver
from jaxrl.trainer import signals
from jaxrl.trainer.pbt import Evolution
from jaxrl.trainer.recorder import Recorder
from jaxrl.trainer.result import Callback, Progress


class Group:
    def __init__(
        self,
        programs: Programs,
        recorder: Recorder,
        state: TrainState,
        restored: Checkpoint | None,
        evolution: Evolution | None,
    ) -> None:
        self._programs, self._recorder, self._record, self._evolution = programs, recorder, recorder.record, evolution
        if evolution:
            evolution.begin(self._record)
        self.state = programs.with_settings(state, [member.settings for member in self._record.members])
        self._last = programs.policies(state)
        # A stored policy has only the name of a network that is the user's own.
        self._best = self._last if restored is None else restored.best.replace(network=self._last.network)
        self._state_is_whole = True
        """Whether the state matches the record. A chunk that fails uses the state up, or fills it with stand-ins."""
        self._saved = self._position if restored else None
        self._learning_steps, self._learning_seconds = 0, 0.0
        self.was_stopped = False
        """Whether the callback has ended the run."""

    @property
    def checkpoint(self) -> Checkpoint:
        """The group's record and policies as they are now, without the state."""
        return Checkpoint(self._record, self._last, self._best)

    def drive(self, saver: Saver | None, saving: bool, received: list[int], callback: Callback | None) -> None:
        """Trains to the end, to a signal or until the callback says so, and then saves, also after an exception.

        With `saving` but no `saver`, this process only hands its part of the state to the one that writes.
        """
        self._saver, self._saving = saver, saving
        try:
            self._train(received, callback)
        except BaseException as error:
            self._state_is_whole &= jax.process_count() == 1  # The other processes will not help to gather it.
            with saving_after(error):
                self._close()
            raise
        self._close()

    def _train(self, received: list[int], callback: Callback | None) -> None:
        programs, recorder = self._programs, self._recorder
        if not self._evaluate_and_log(received):
            return
        while not (recorder.finished or self.was_stopped or hosts.signalled(received)):
            is_wanted = bool(self._saver and self._record.steps and self._saver.takes_request())
            if hosts.gather(recorder.checkpoint_due or is_wanted)[0, 0]:
                self._save(in_background=True)
            signals.wait_for("the env's steps to end" if loading.on_host(programs.env) else "the update to end")
            count, before = int(hosts.gather(recorder.next_chunk()).min()), time.perf_counter()
            self._state_is_whole, frozen = False, [not member.is_live for member in self._record.members]
            redone = redoing.redone_steps()
            self.state, metrics = programs.train(self.state, frozen, count)
            loading.settle(programs.env)  # The chunk in which an env failed is dropped, with what it learned.
            seconds, self._last = time.perf_counter() - before, programs.policies(self.state)
            steps = self._record.steps
            recorder.add(metrics, count, seconds)
            self._record.redone_steps += redoing.redone_steps() - redone
            if metrics["train/updates"][:, 0].any():
                self._learning_steps += self._record.steps - steps
                self._learning_seconds += seconds
            self._state_is_whole = True
            if not self._evaluate_and_log(received):
                return
            if self._saver:
                self._saver.poll()
            if callback:
                signals.wait_for("the callback to return")
            answer = callback(self._progress()) if callback else None
            self.was_stopped = bool(hosts.gather(_is_false(answer)).any())

    def _evaluate_and_log(self, received: list[int]) -> bool:
        """Evaluates and logs what is due. Returns False if a signal has put that off until the run is resumed."""
        recorder = self._recorder
        if recorder.evaluation_due:
            if recorder.trained:  # The last evaluation may fail, or take long enough for the job to be killed.
                self._save(in_background=False)
            signals.wait_for("the evaluation to end")
            if hosts.signalled(received):
                return False
            scores, replacing = self._programs.score(self.state), recorder.replacement_due
            faults = self._programs.cut_episodes, self._programs.nonfinite_episodes
            self._best = recorder.add_scores(scores, *faults, self._last, self._best)
            if self._evolution and replacing and not recorder.trained:
                recorder.log_due()  # These rows are of the members as they were.
                self._replace_worst(self._evolution, scores)
        recorder.log_due()
        return True

    def _replace_worst(self, evolution: Evolution, scores: np.ndarray) -> None:
        self._state_is_whole, programs = False, self._programs
        state = programs.with_copies(self.state, evolution.replace_worst(self._record, scores))
        self.state = programs.with_settings(state, [member.settings for member in self._record.members])
        self._last, self._state_is_whole = programs.policies(self.state), True

    def _close(self) -> None:
        try:
            self._recorder.log_rest()
        finally:
            self._save(in_background=False)

    @property
    def _position(self) -> tuple[int, bool]:
        """Two checkpoints at the same position would hold the same, so only the first is written."""
        return self._record.steps, self._recorder.evaluation_due

    def _save(self, in_background: bool) -> None:
        self._recorder.schedule_checkpoint()
        signals.wait_for("the checkpoint to be written")
        if self._saver:
            self._saver.wait()
        if self._position == self._saved:
            return
        if not self._state_is_whole and self._saved and self._saved[0] == self._record.steps:
            return  # A checkpoint without a state must not replace a whole one.
        self._saved = self._position
        self._record.wall_seconds = self._recorder.clock()
        if not self._saving:
            return
        # Where a copy would not fit, training waits while the state itself is written.
        in_background &= 2 * memory.size(self.state) < memory.available_on_host()
        state = self._programs.snapshot(self.state, copy=in_background) if self._state_is_whole else None
        if self._saver:
            self._saver.start(Checkpoint(copy.deepcopy(self._record), self._last, self._best, state))
            if not in_background:
                self._saver.wait()

    def _progress(self) -> Progress:
        record, recorder = self._record, self._recorder
        members = range(record.members[0].member, record.members[-1].member + 1)
        speed = sum(member.steps for member in record.members) / record.train_seconds
        learning = self._learning_steps * len(members) / self._learning_seconds if self._learning_seconds >= 1 else None
        row = _mean(recorder.latest_rows())
        return Progress(record.steps, recorder.total_steps, speed, row, self.state, members, learning)


@contextlib.contextmanager
def saving_after(cause: BaseException) -> Iterator[None]:
    """Wraps the saving of a run that has failed. If that fails too, it is a warning, so that `cause` is not hidden."""
    try:
        yield
    except OSError as error:
        if not isinstance(cause, WriteError):
            warnings.warn(str(error), stacklevel=1)


def _is_false(answer: Any) -> bool:
    """NumPy's and JAX's `False` count too, as a comparison of their numbers gives. None and 0 do not."""
    return answer is False or (getattr(answer, "dtype", None) == np.bool_ and answer.shape == () and not answer)


def _mean(rows: list[Row]) -> Row:
    if len(rows) < 2:
        return dict(*rows)
    columns = {name: [row[name] for row in rows if row.get(name) is not None] for name in rows[0]}
    means = {name: float(np.mean(values)) if values else None for name, values in columns.items()}
    return means | {"member": None, "step": rows[0]["step"]}
