"""Copies a study's finished trials into an SQLite file, on a thread of its own.

The search itself reads them from memory. Through Optuna's storage a trial takes dozens of queries and waits for the
disk, which last as long as a short trial trains.
"""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

from jaxrl.config.errors import ConfigError
from jaxrl.storage import files
from jaxrl.tools.tune import full_disk

NAME = "jaxrl"


class StudyFile:
    def __init__(self, folder: Path, storage: optuna.storages.RDBStorage, writer: ThreadPoolExecutor) -> None:
        """Trials that a killed search left running are marked as failed."""
        study = optuna.create_study(storage=storage, study_name=NAME, direction="maximize", load_if_exists=True)
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(trial.number, state=TrialState.FAIL)
        self.earlier_trials = study.get_trials(deepcopy=False)
        self.launch: int = study.user_attrs.get("launches", 0)
        study.set_user_attr("launches", self.launch + 1)
        self._storage, self._study_id = storage, storage.get_study_id_from_name(NAME)
        self._folder, self._writer, self._count = folder, writer, len(self.earlier_trials)
        self._failure: Exception | None = None

    def keep(self, trials: Sequence[FrozenTrial], ended: int) -> None:
        """Stores the trial with the number `ended`. Those before it that still run go in too, to hold their numbers."""
        if ended < self._count:
            self._writer.submit(self._write, self._finish, trials[ended])
        for trial in trials[self._count : ended + 1]:
            self._writer.submit(self._write, self._add, trial)
            self._count += 1

    def wait(self) -> None:
        """Returns when all that was kept is on the disk, and raises what a write raised."""
        self._writer.submit(self.check).result()  # The one thread runs it after the writes.

    def check(self) -> None:
        """Raises what a write has raised so far."""
        if self._failure:
            with full_disk.explained(self._folder):
                raise self._failure

    def _write(self, write: Callable[[FrozenTrial], None], trial: FrozenTrial) -> None:
        """Nothing is written after a failure, since the next trial would take the number of the one that is missing."""
        try:
            if not self._failure:
                write(trial)
        except Exception as error:
            self._failure = error

    def _add(self, trial: FrozenTrial) -> None:
        self._storage.create_new_trial(self._study_id, trial)

    def _finish(self, trial: FrozenTrial) -> None:
        """The state is written last, so that a kill never leaves a finished trial without its scores."""
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._study_id, trial.number)
        for steps, score in trial.intermediate_values.items():
            self._storage.set_trial_intermediate_value(trial_id, steps, score)
        for key, value in trial.user_attrs.items():
            self._storage.set_trial_user_attr(trial_id, key, value)
        self._storage.set_trial_state_values(trial_id, trial.state, trial.values)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[StudyFile]:
    for name in (path.name, f"{path.name}-journal"):
        files.check_own(path.with_name(name))

    def connect() -> sqlite3.Connection:  # The connection is made here, because a URL cannot hold every path.
        return sqlite3.connect(path, timeout=60, check_same_thread=False, factory=full_disk.Connection)

    with contextlib.ExitStack() as held:
        with full_disk.explained(path.parent):
            files.appending(path).close()
            try:
                with contextlib.closing(connect()) as connection:
                    connection.cursor().execute("PRAGMA quick_check")
            except sqlite3.DatabaseError as error:
                raise ConfigError(f"cannot open {str(path)!r} ({error}): copy the whole folder again") from None
            storage = optuna.storages.RDBStorage(f"sqlite:///{path.name}", engine_kwargs={"creator": connect})
            held.callback(storage.engine.dispose)
            held.callback(storage.remove_session)
            file = StudyFile(path.parent, storage, held.enter_context(ThreadPoolExecutor(1)))
        yield file
        file.wait()
