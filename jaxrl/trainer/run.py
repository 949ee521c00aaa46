"""Carries out one run: trains the groups of every population in turn, and keeps the folder around them."""

import contextlib
import copy
import functools
import time
import warnings
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrl.config import sources
from jaxrl.config.errors import ConfigError
from jaxrl.envs import loading
from jaxrl.envs.base import Env
from jaxrl.envs.wrappers.jax_wrapper import bare
from jaxrl.loop import hosts
from jaxrl.machine import cores
from jaxrl.storage import curves, tables
from jaxrl.storage.checkpoints import CheckpointFolder
from jaxrl.storage.files import replace
from jaxrl.storage.folder import CHECKPOINTS, MEMBERS, MEMBERS_TABLE, RunFolder
from jaxrl.storage.log import SUPERSEDED, Log
from jaxrl.storage.loggers import Loggers
from jaxrl.storage.members import TrainedMembers
from jaxrl.storage.records import GroupRecord, MemberRecord
from jaxrl.storage.saver import Saver
from jaxrl.trainer import edits, fitting, resuming, signals, stored_config
from jaxrl.trainer.group import Group, saving_after
from jaxrl.trainer.inheritance import Inheritance
from jaxrl.trainer.pbt import Evolution
from jaxrl.trainer.plan import Member, Plan, Population
from jaxrl.trainer.recorder import Recorder
from jaxrl.trainer.result import Callback, Result
from jaxrl.trainer.summary import summarize

_SAME_IF_NOTHING_TRAINED = ("members", "interrupted", "wall_seconds")


class Run:
    """Making one refuses all that can be known before compiling. Nothing is written until a first state exists."""

    def __init__(self, plan: Plan, folder: RunFolder | None, resumed: bool) -> None:
        """If the folder is `resumed`, the caller has locked it."""
        self.plan, self.folder, self.resumed = plan, folder, resumed
        self.result: Result | None = None
        self.members = TrainedMembers()
        self.changes: dict[str, tuple[Any, Any]] = {}
        """The settings that this resume changes, each as it was and as it is now."""
        self.starts_again = False
        """Whether this resume finds no training state, and so begins at step 0."""
        self._writing = folder if hosts.leading() else None
        self._loggers = Loggers(plan.request.get("log"), folder.path if folder else None)
        self._log = Log(self._loggers.add)
        self._checkpoint_folders: dict[int, CheckpointFolder] = {}
        self._state: Any = None
        self._begun = False
        started = time.perf_counter() - sum(population.take_loading_seconds() for population in plan.populations)
        if folder and plan.is_sweep and not resumed:
            folder.check_free(MEMBERS, MEMBERS_TABLE)
        if folder and resumed:
            self.starts_again = resuming.starts_again(folder, auto=plan.request.get("resume") == "auto")
            self.changes = stored_config.changes(plan, folder)
            for checkpoints, checkpoint in resuming.latest(plan, folder, self.changes):
                self._checkpoint_folders[checkpoints.members[0]] = checkpoints
                self.members.add(checkpoint)
            edits.warn_on_resume(plan, folder, self.members)
        self._idle_since = earlier = max((record.wall_seconds for record in self.members.group_records), default=0.0)
        self._clock = lambda: earlier + time.perf_counter() - started
        self._evolutions = {one: Evolution(one) for one in plan.populations if one.pbt.every}
        for population in plan.populations:
            fitting.check(population)
            if population.members[-1].number not in self.members.records:
                self._inherited(population)  # This refuses a policy that does not fit, before anything is written.
            population.take_loading_seconds()
        self._check_hosts()

    @functools.cached_property
    def inheritance(self) -> Inheritance | None:
        """The run that `init_from` names. It is opened on first use, since a resume may no longer need it."""
        return Inheritance(self.plan.request) if self.plan.request.get("init_from") else None

    @property
    def has_begun(self) -> bool:
        """Whether every member has a checkpoint."""
        return len(self.members.records) == len(self.plan.members)

    @property
    def is_finished(self) -> bool:
        """Whether every member has been trained and scored already."""
        return self.has_begun and all(
            self._done(population, [member])
            for population in self.plan.populations
            for member in population.members
            if member.number in self._checkpoint_folders
        )

    def execute(self, callback: Callback | None) -> Result:
        """Trains, and returns the result. That is kept as `result` also when a signal or an exception ends the run."""
        with signals.deferred() as received, contextlib.ExitStack() as self._held:
            try:
                self._train(received, callback)
            except BaseException as error:
                with saving_after(error):
                    self._finish()
                raise
            self._finish()
        assert self.result
        return self.result

    def _inherited(self, population: Population) -> dict[str, Any]:
        return self.inheritance.arrays(population) if self.inheritance else {}

    def _train(self, received: list[int], callback: Callback | None) -> None:
        for population in self.plan.populations:
            self._wait_for_the_compile()
            started = self.members.checkpoints.get(population.members[0].number)
            size = started.record.group_size if started else fitting.group_size(population)
            if population.pbt.every and size < len(population.members):
                raise ConfigError(
                    f"pbt.every needs all {len(population.members):,} members in memory at once, and they were split"
                    f" into groups of {size:,} to fit: sweep fewer, or lower num_envs or algo.buffer_size"
                )
            for first in range(0, len(population.members), size):
                members = population.members[first : first + size]
                # A run that is complete still opens its last group, for the result's state.
                if (not self._begun and members[-1] is self.plan.members[-1]) or not self._done(population, members):
                    self._state = None
                    with loading.session(population.env), cores.taking_turns():
                        was_stopped = self._drive(population, members, size, received, callback)
                        signals.wait_for("the env to close")
                    self._idle_since = self._clock()
                    if hosts.signalled(received) or was_stopped:
                        return

    def _wait_for_the_compile(self) -> None:
        """Lets a signal end the run at once if it has nothing to save yet, unless other processes must stop with it."""
        signals.wait_for("the compile to end" if self._begun or jax.process_count() > 1 else signals.NOTHING)

    def _done(self, population: Population, members: Sequence[Member]) -> bool:
        stored = self.members.checkpoints.get(members[0].number)
        return bool(stored and Recorder(copy.deepcopy(stored.record), population, self._log, self._clock).finished)

    def _drive(
        self, population: Population, members: list[Member], size: int, received: list[int], callback: Callback | None
    ) -> bool:
        """Compiles, starts or restores, and trains one group, and returns whether the callback ended the run.

        `size` is the number of members in a full group.
        """
        self._wait_for_the_compile()
        programs = fitting.programs_for(population, members, size)
        checkpoints = self._checkpoint_folder(self.folder.path, members) if self.folder else None
        if not self._done(population, members):
            fitting.check(population, programs.compile())
        restored = checkpoints.latest(with_state=True) if checkpoints and self.resumed else None
        record = restored.record if restored else GroupRecord([member.first_record() for member in members], size)
        recorder = Recorder(record, population, self._log, self._clock)
        if not recorder.finished:  # A damaged last checkpoint leaves work to do in a group that looked done.
            programs.compile()
        if restored and restored.state:
            state = programs.restore(restored.state)
        else:
            state = programs.start(self._inherited(population))
        group = Group(programs, recorder, state, restored, self._evolutions.get(population))
        if not recorder.finished:
            record.num_devices = programs.num_devices
            record.compile_seconds += self._clock() - self._idle_since
        if checkpoints and not recorder.trained:
            record.models = edits.fingerprints(population.env)
        signals.wait_for("the run's folder to be written")
        self._begin()
        self._rewind(record, checkpoints, resumes=bool(restored))
        del state, restored  # The stored arrays would double the memory.
        saver = Saver(checkpoints, self._log, self._writing.path) if checkpoints and self._writing else None
        try:
            with self._logging(population, record.members if saver and not recorder.finished else ()):
                group.drive(saver, bool(checkpoints), received, callback)
        finally:
            self.members.add(group.checkpoint)
            self._state = group.state
        self._state = programs.trimmed(group.state)
        return group.was_stopped

    def _rewind(self, record: GroupRecord, checkpoints: CheckpointFolder | None, resumes: bool) -> None:
        """Sets aside what the group wrote after the checkpoint that it `resumes` from, or all of it without one."""
        rows = (row for member in record.members for row in self._log.rows[member.member])
        reached = max((row["step"] for row in rows), default=0)
        self._log.rewind({member.member: member for member in record.members})
        if not (checkpoints and self._writing):
            return
        checkpoints.rewind(record.steps if resumes else -1)
        if reached and not resumes:
            warnings.warn(
                f"{checkpoints.path} has no whole checkpoint, so that training starts again at step 0. Its rows up to"
                f" step {reached:,} are now in {self._writing.path / SUPERSEDED}",
                stacklevel=1,
            )

    @contextlib.contextmanager
    def _logging(self, population: Population, members: Sequence[MemberRecord]) -> Iterator[None]:
        """Gives TensorBoard and W&B the rows that these members have so far, and their new ones while it is open."""
        config = sources.flatten(population.config())
        configs = {one.member: config | one.overrides | {"seed": one.seed} for one in members}
        with self._loggers.following(configs, is_sweep=len(self.plan.members) > 1):
            for member in configs:
                for row in self._log.rows[member]:
                    self._loggers.add(row)
            yield

    def _checkpoint_folder(self, run: Path, members: Sequence[Member]) -> CheckpointFolder:
        numbers = range(members[0].number, members[-1].number + 1) if len(self.plan.members) > 1 else None
        return self._checkpoint_folders.get(members[0].number) or CheckpointFolder(run, numbers)

    def _check_hosts(self) -> None:
        """Refuses processes that disagree on the settings or the checkpoints, which would wait for each other."""
        config = stored_config.document(self.plan) | {"init_from": bool(self.plan.request.get("init_from"))}
        settings = zlib.crc32(repr((config, bool(self.folder))).encode())
        progress = zlib.crc32(repr([self.resumed, *(record.steps for record in self.members.group_records)]).encode())
        settings_agree, progress_agrees = (len(set(row)) == 1 for row in hosts.gather(settings >> 1, progress >> 1))
        if not settings_agree:
            raise ConfigError("the processes of this run have different settings: give each the same line")
        if not progress_agrees:
            raise ConfigError(f"the processes see different runs in {self.folder}: put it on a disk that they share")

    def _begin(self) -> None:
        """Locks the folder and writes its first files, once. Another run may have taken a new folder meanwhile."""
        if self._writing and not self._begun:
            if not self.resumed:
                self._writing.check(new=True)
                self._held.enter_context(self._writing.locked())
                self._writing.check(new=True)
            if not self.resumed or self.changes:
                for population in self.plan.populations:
                    if isinstance(env := bare(population.unplaced_env), Env):
                        self._writing.keep_files(env._kept_files())
                self._writing.write_config(stored_config.document(self.plan))
            if self.plan.is_sweep:
                self._writing.write_members([member.first_record().summary() for member in self.plan.members])
            # A run that lacks this folder has lost its checkpoints, and one with an empty folder has none yet.
            (self._writing.path / CHECKPOINTS).mkdir(exist_ok=True)
            self._log.open(self._writing.path)
        self._begun = True

    def _finish(self) -> None:
        if not (self._begun and self.members.checkpoints):
            return
        signals.wait_for("the summary to be written")
        summary, folder = summarize(self.plan, self.members), self._writing
        metrics = self._log.as_arrays(len(self.plan.members))
        stored: Any = folder.summary() if folder else None
        same = isinstance(stored, dict) and all(stored.get(key) == summary[key] for key in _SAME_IF_NOTHING_TRAINED)
        self.result = Result(stored if same else summary, metrics, self._state, self.members)
        if folder and not (same and (folder.path / "curves.png").exists()):
            folder.write_summary(self.result.summary)
            if self.plan.is_sweep:
                replace(folder.path / MEMBERS_TABLE, tables.of_members(self.result.summary["members"]))
            replace(folder.path / "curves.png", curves.draw(summary, metrics))
