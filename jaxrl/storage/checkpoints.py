"""Keeps the last few checkpoints of one group, writes each whole or not at all, and passes over damaged ones."""

import contextlib
import errno
import itertools
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from jaxrl.config import paths
from jaxrl.config.errors import ConfigError
from jaxrl.loop import memory
from jaxrl.storage import checkpoint_files, files
from jaxrl.storage.checkpoint_files import Checkpoint, Damaged
from jaxrl.storage.folder import CHECKPOINTS
from jaxrl.storage.records import GroupRecord

KEPT = 3
_WHOLE = re.compile(r"(0|[1-9][0-9]*)(\.replaced)?")
"""While another checkpoint of the same step takes its name, a whole one is called STEP.replaced."""
_LEFT_OVER = re.compile(r"[0-9]+\.partial(-old|\.orbax-checkpoint-tmp.*)?")


class WriteError(OSError):
    """A checkpoint could not be written."""


class CheckpointFolder:
    """A folder with a checkpoint for each of some steps. Only a whole one ever has a number for its name."""

    def __init__(self, run: Path, members: range | None) -> None:
        """`members` is None in a run of one member."""
        self._run, self._member_axis = run, members is not None
        self.members = members or range(1)
        self.path = run / CHECKPOINTS / (f"members-{members[0]}-{members[-1]}" if members else "")
        self._damaged: list[int] = []

    def latest(self, with_state: bool = False) -> Checkpoint | None:
        """Returns the last checkpoint that is whole, and that has a state if one is wanted.

        It warns of each damaged one that it passes over, and raises ConfigError if no other is left.
        """
        told = len(self._damaged)
        for step in sorted(self.steps() - set(self._damaged), reverse=True):
            try:
                checkpoint = self.read(self._path_of(step).name, with_state)
            except Damaged:
                self._damaged.append(step)
                continue
            if checkpoint.state is not None or not with_state:
                for damaged in self._damaged[told:]:
                    message = f"the checkpoint {self.path / str(damaged)} is damaged: falling back to step {step:,}"
                    warnings.warn(message, stacklevel=1)
                return checkpoint
        if self._damaged:
            raise self.refusal(str(self._damaged[0]))
        return None

    def read(self, name: str, with_state: bool = False) -> Checkpoint:
        try:
            return checkpoint_files.read(self.path / name, with_state)
        except ConfigError as error:
            raise ConfigError(f"cannot open {str(self._run)!r}: {error}") from None

    def refusal(self, name: str) -> ConfigError:
        return ConfigError(
            f"cannot open {str(self._run)!r}: the checkpoint {self.path / name} is damaged or incomplete, and there is"
            " no earlier one to use: copy the whole folder again"
        )

    def last_step_with_state(self) -> int | None:
        """Returns that step from the folders' names alone, which is quick. Reading it may still find damage."""
        return max((step for step in self.steps() if (self._path_of(step) / "state").is_dir()), default=None)

    def write(self, checkpoint: Checkpoint) -> None:
        """Writes a checkpoint, reads it back, and only then gives it its name and removes older ones."""
        step = checkpoint.record.steps
        partial, whole, replaced = (self.path / f"{step}{suffix}" for suffix in (".partial", "", ".replaced"))
        for folder in (self._run / CHECKPOINTS, self.path):
            files.check_own(folder, folder=True)
        try:
            self._sweep_up()
            checkpoint_files.write(partial, checkpoint, self._member_axis)
            fits = 2 * memory.size(checkpoint.state) < memory.available_on_host()
            checkpoint_files.verify(partial, checkpoint, with_state=fits)
        except Exception as error:
            with contextlib.suppress(OSError):  # It must not hide the cause.
                self._sweep_up()
            if has_state(self._run):
                again = paths.word("resume", self._run)
                advice = f"The earlier ones are whole: make room or mend that, and go on with {again}"
            else:
                again = paths.word("config", self._run / "config.yaml")
                advice = f"There is no earlier one: make room or mend that, and start a new run with {again}"
            raise WriteError(f"cannot write the checkpoint {whole} ({_cause(error)}). {advice}") from error
        if os.path.lexists(whole):
            whole.rename(replaced)
        partial.rename(whole)
        self._remove(replaced)
        for old in sorted(self.steps())[:-KEPT]:
            self._remove(self.path / str(old))

    def rewind(self, step: int) -> None:
        """Clears the way for a run that goes on from `step`. Later checkpoints are set aside, and never removed.

        One that is damaged may yet be mended, and one without a state has the policy that the run had reached.
        """
        self._sweep_up()
        for later in (one for one in self.steps() if one > step):
            name = f"{later}.damaged" if later in self._damaged else f"{later}.superseded"
            names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
            free = next(one for one in names if not os.path.lexists(self.path / one))
            (self.path / str(later)).rename(self.path / free)
        self._damaged = []

    def steps(self) -> set[int]:
        return {int(name[1]) for path in self.path.glob("*") if (name := _WHOLE.fullmatch(path.name))}

    def _path_of(self, step: int) -> Path:
        whole = self.path / str(step)
        return whole if os.path.lexists(whole) else whole.with_suffix(".replaced")

    def _remove(self, path: Path) -> None:
        """Renames a checkpoint and then removes it, so that a kill cannot leave half of one under its name."""
        if os.path.lexists(path):
            files.remove(path.rename(path.with_suffix(".partial-old")))

    def _sweep_up(self) -> None:
        """Clears up after a write that was cut short."""
        for path in list(self.path.glob("*")):
            if _LEFT_OVER.fullmatch(path.name):
                files.remove(path)
        for step in self.steps():
            whole, replaced = self.path / str(step), self.path / f"{step}.replaced"
            if os.path.lexists(whole):
                self._remove(replaced)
            else:
                replaced.rename(whole)


def checkpoint_folders(run: Path) -> list[CheckpointFolder]:
    """Returns the folder of each group that has checkpoints, in order, or else that of a run of one member."""
    names = (re.fullmatch(r"members-(\d+)-(\d+)", path.name) for path in (run / CHECKPOINTS).glob("*"))
    groups = sorted((int(name[1]), int(name[2]) + 1) for name in names if name)
    folders = [CheckpointFolder(run, range(*ends)) for ends in groups]
    return [folder for folder in folders if folder.steps()] or [CheckpointFolder(run, None)]


def has_state(run: Path) -> bool:
    """Returns whether any group of the run has a checkpoint with a training state."""
    return any(folder.last_step_with_state() is not None for folder in checkpoint_folders(run))


def states_behind(run: Path, groups: Iterable[GroupRecord]) -> list[int] | None:
    """Returns the step that each group would resume from whose last checkpoint has only policies.

    It returns None if some group has no checkpoint of its last step at all.
    """
    folders, behind = {folder.members[0]: folder for folder in checkpoint_folders(run)}, []
    for group in groups:
        folder = folders.get(group.members[0].member)
        if not folder or group.steps not in folder.steps():
            return None
        if (step := folder.last_step_with_state()) != group.steps:
            behind.append(step or 0)
    return behind


def _cause(error: Exception) -> str:
    """Returns why a write failed in the system's own few words, which TensorStore wraps in a page of text."""
    if isinstance(error, Damaged):
        return "it could not be read back"
    known = (os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES))
    return next((words for words in known if words in str(error)), str(error))
