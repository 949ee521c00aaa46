"""One call of `Trainer.run`: the batches of every population in turn, and the folder around them."""

import contextlib
import copy
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from jaxrl.config import sources
from jaxrl.config.errors import ConfigError
from jaxrl.envs import loading
from jaxrl.loop import hosts
from jaxrl.storage import curves, restarts
from jaxrl.storage.checkpoints import CheckpointFolder
from jaxrl.storage.files import replace
from jaxrl.storage.folder import CHECKPOINTS, RunFolder
from jaxrl.storage.log import SUPERSEDED, Log
from jaxrl.storage.loggers import LoggedMember, Loggers
from jaxrl.storage.members import TrainedMembers
from jaxrl.storage.records import GroupRecord
from jaxrl.storage.saver import Saver
from jaxrl.trainer import fitting, resuming, signals, stored_config
from jaxrl.trainer.group import Group, beside
from jaxrl.trainer.inheritance import Inheritance
from jaxrl.trainer.plan import Member, Plan, Population
from jaxrl.trainer.recorder import Recorder
from jaxrl.trainer.result import Progress, Result
from jaxrl.trainer.summary import summarize


class Run:
    """Making one refuses all that can be known before compiling. Nothing is written until a first state exists."""

    def __init__(
        self, plan: Plan, folder: RunFolder | None, resumed: bool, inheritance: Callable[[], Inheritance]
    ) -> None:
        """A `resumed` folder is locked already. `inheritance` opens `init_from`."""
        self.result: Result | None = None
        self._plan, self._folder, self._resumed = plan, folder, resumed
        self._writing = folder if hosts.leading() else None
        self._loggers = Loggers(plan.request.get("log"), folder.path if folder else None)
        self._log, self.members = Log(self._loggers.add), TrainedMembers()
        self._checkpoint_folders: dict[int, CheckpointFolder] = {}
        self._state: Any = None
        self._begun = False
        started = time.perf_counter() - sum(population.take_loading_seconds() for population in plan.populations)
        if folder and resumed:
            restarts.check(folder, auto=plan.request.get("resume") == "auto")
        for checkpoints, checkpoint in resuming.latest(plan, folder) if folder and resumed else ():
            self._checkpoint_folders[checkpoints.members[0]] = checkpoints
            self.members.add(checkpoint)
        self._idle_since = earlier = max((record.wall_seconds for record in self.members.group_records), default=0.0)
        self._clock = lambda: earlier + time.perf_counter() - started
        self._inherited = lambda population: inheritance().arrays(population) if plan.request.get("init_from") else {}
        for population in plan.populations:
            fitting.check(population)
            if population.members[-1].number not in self.members.records:
                self._inherited(population)
            population.take_loading_seconds()
        self._check_hosts()

    def execute(self, received: list[int], callback: Callable[[Progress], object] | None) -> None:
        """Sets `result`, also when a signal or an exception cuts the run short."""
        with contextlib.ExitStack() as self._held:
            try:
                self._train(received, callback)
            except BaseException as error:
                with beside(error):
                    self._finish()
                raise
            self._finish()

    def _train(self, received: list[int], callback: Callable[[Progress], object] | None) -> None:
        for population in self._plan.populations:
            self._wait_for_the_compile()
            started = self.members.checkpoints.get(population.members[0].number)
            size = started.record.group_size if started else fitting.group_size(population)
            for first in range(0, len(population.members), size):
                members = population.members[first : first + size]
                # A run that is complete still opens its last batch, for the result's state.
                if (not self._begun and members[-1] is self._plan.members[-1]) or not self._done(population, members):
                    self._state = None
                    with loading.session(population.env):
                        self._drive(population, members, size, received, callback)
                        signals.wait_for("the env to close")
                    self._idle_since = self._clock()
                    if hosts.signalled(received):
                        return

    def _wait_for_the_compile(self) -> None:
        """Until the first batch begins there is nothing to save, but several processes must stop together."""
        signals.wait_for("the compile to end" if self._begun or jax.process_count() > 1 else signals.NOTHING)

    def _done(self, population: Population, members: Sequence[Member]) -> bool:
        stored = self.members.checkpoints.get(members[0].number)
        return stored is not None and self._recorder(population, copy.deepcopy(stored.record)).finished

    def _drive(
        self,
        population: Population,
        members: Sequence[Member],
        size: int,
        received: list[int],
        callback: Callable[[Progress], object] | None,
    ) -> None:
        self._wait_for_the_compile()
        programs, checkpoints = fitting.programs_for(population, members, size), self._checkpoints(members)
        if not self._done(population, members):
            fitting.check(population, programs.compile())
        restored = checkpoints.latest(with_state=True) if checkpoints and self._resumed else None
        record = restored.record if restored else GroupRecord([member.first_record() for member in members], size)
        recorder = self._recorder(population, record)
        if not recorder.finished:
            programs.compile()
        state = (
            programs.restore(restored.state)
            if restored and restored.state
            else programs.start(self._inherited(population))
        )
        batch = Group(programs, recorder, state, restored)
        if not recorder.finished:
            record.num_devices = programs.num_devices
            record.compile_seconds += self._clock() - self._idle_since
        signals.wait_for("the run's folder to be written")
        self._begin()
        self._rewind(record, checkpoints, resumes=bool(restored))
        del state, restored  # The stored arrays would double the memory.
        saver = Saver(checkpoints, self._log) if checkpoints and self._writing else None
        try:
            with self._logging(population, members if saver and not recorder.finished else ()):
                batch.drive(saver, bool(checkpoints), received, callback)
        finally:
            self.members.add(batch.checkpoint)
            self._state = batch.state
        self._state = programs.trimmed(batch.state)

    def _rewind(self, record: GroupRecord, checkpoints: CheckpointFolder | None, resumes: bool) -> None:
        """Sets aside what the batch wrote after the checkpoint that it `resumes` from, or all of it without one."""
        members = [outcome.member for outcome in record.members]
        reached = max((row["step"] for member in members for row in self._log.rows[member]), default=0)
        self._log.rewind({outcome.member: outcome for outcome in record.members})
        if not (checkpoints and self._writing):
            return
        checkpoints.rewind(record.steps if resumes else -1)
        if reached and not resumes:
            warnings.warn(
                f"{checkpoints.path} has no whole checkpoint, so that training starts again at step 0. Its rows up to step"
                f" {reached:,} are now in {self._writing.path / SUPERSEDED}",
                stacklevel=1,
            )

    @contextlib.contextmanager
    def _logging(self, population: Population, members: Sequence[Member]) -> Iterator[None]:
        """The further loggers get these members' rows, from their first."""

        def subject(number: int) -> LoggedMember:
            assert self._folder
            member = self._plan.members[number].first_record()
            config = sources.flatten(population.config()) | member.overrides | {"seed": member.seed}
            return LoggedMember(self._folder.path, f"member-{number}" * (len(self._plan.members) > 1), config)

        with self._loggers.following([member.number for member in members], subject):
            for member in members:
                for row in self._log.rows[member.number]:
                    self._loggers.add(row)
            yield

    def _recorder(self, population: Population, record: GroupRecord) -> Recorder:
        sizes = (population.iterations, population.iteration_steps)
        return Recorder(record, *sizes, population.settings, self._log, self._clock)

    def _checkpoints(self, members: Sequence[Member]) -> CheckpointFolder | None:
        numbers = range(members[0].number, members[-1].number + 1) if len(self._plan.members) > 1 else None
        return self._checkpoint_folders.get(members[0].number) or (
            CheckpointFolder(self._folder.path, numbers) if self._folder else None
        )

    def _check_hosts(self) -> None:
        """Processes that disagree would wait for each other for ever."""
        config = stored_config.document(self._plan) | {"init_from": bool(self._plan.request.get("init_from"))}
        settings = zlib.crc32(repr((config, bool(self._folder))).encode())
        progress = zlib.crc32(repr([self._resumed, *(record.steps for record in self.members.group_records)]).encode())
        settings_agree, progress_agrees = (len(set(row)) == 1 for row in hosts.gather(settings >> 1, progress >> 1))
        if not settings_agree:
            raise ConfigError("the processes of this run have different settings: give each the same line")
        if not progress_agrees:
            raise ConfigError(f"the processes see different runs in {self._folder}: put it on a disk that they share")

    def _begin(self) -> None:
        if self._writing and not self._begun:
            if not self._resumed:
                self._writing.check(new=True)
                self._held.enter_context(self._writing.locked())
                self._writing.check(new=True)
            if not self._resumed or stored_config.changes(self._plan, self._writing):
                self._writing.write_config(stored_config.document(self._plan))
            # A run that lacks this folder has lost its checkpoints, and one with an empty folder has none yet.
            (self._writing.path / CHECKPOINTS).mkdir(exist_ok=True)
            self._log.open(self._writing.path)
        self._begun = True

    def _finish(self) -> None:
        if not (self._begun and self.members.checkpoints):
            return
        signals.wait_for("the summary to be written")
        known, setups = self.members.records, [population.setup() for population in self._plan.populations]
        outcomes = [known.get(member.number) or member.first_record() for member in self._plan.members]
        unscored = any(
            population.settings.eval_episodes and outcome.eval_return is None and not outcome.diverged
            for population in self._plan.populations
            for outcome in (outcomes[member.number] for member in population.members)
        )
        summary, folder = (
            summarize(setups, outcomes, self.members.group_records, self._plan.findings, unscored),
            self._writing,
        )
        stored: Any = folder.summary() if folder else None
        unchanged = isinstance(stored, dict) and all(stored.get(key) == summary[key] for key in _OUTCOME)
        self.result = Result(
            stored if unchanged else summary, self._log.as_arrays(len(outcomes)), self._state, self.members
        )
        if folder and not (unchanged and (folder.path / "curves.png").exists()):
            folder.write_summary(self.result.summary)
            replace(folder.path / "curves.png", curves.draw(summary, self.result.metrics))


_OUTCOME = ("members", "interrupted", "wall_seconds")
