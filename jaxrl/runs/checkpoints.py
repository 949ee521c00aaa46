"""The checkpoints of one batch: written whole or not at all, the last few kept, and damaged ones passed over."""

import errno
import os
import re
import shutil
import warnings
from pathlib import Path

from jaxrl.config.errors import ConfigError
from jaxrl.runs import checkpoint_files
from jaxrl.runs.checkpoint_files import Checkpoint, Damaged

FOLDER = "checkpoints"
KEPT = 3


class WriteError(OSError):
    """A checkpoint could not be written."""


class Shelf:
    """A folder with a checkpoint for each of some steps. Only a whole one ever has a number for its name."""

    def __init__(self, run: Path, members: range | None) -> None:
        """`members` is None in a run of one member."""
        self._run, self._member_axis = run, members is not None
        self.members = members or range(1)
        self.path = run / FOLDER / (f"members-{members[0]}-{members[-1]}" if members else "")
        self._damaged: list[int] = []

    def latest(self, with_state: bool = False) -> Checkpoint | None:
        """The last that is whole, and has a state if one is wanted. It warns of damage, or refuses if all have it."""
        told = len(self._damaged)
        for step in sorted(set(self._steps()) - set(self._damaged), reverse=True):
            try:
                checkpoint = self.read(str(step), with_state)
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

    def write(self, checkpoint: Checkpoint) -> None:
        """Older checkpoints go only once this one is in place."""
        step = checkpoint.books.steps
        partial, whole = self.path / f"{step}.partial", self.path / str(step)
        try:
            checkpoint_files.write(partial, checkpoint, self._member_axis)
        except Exception as error:
            self._sweep_up()
            raise WriteError(
                f"cannot write the checkpoint {whole} ({_cause(error)}). The earlier ones are whole: make room or"
                f" mend that, and go on with resume={self._run}"
            ) from error
        self._remove(whole)
        partial.rename(whole)
        for old in sorted(self._steps())[:-KEPT]:
            self._remove(self.path / str(old))

    def rewind(self, step: int) -> None:
        """Clears the way for a run that goes on from `step`. What is damaged is set aside, in case it can be mended."""
        self._sweep_up()
        for later in (self.path / str(one) for one in self._steps() if one > step):
            if int(later.name) in self._damaged:
                self._remove(later.with_suffix(".damaged"))
                later.rename(later.with_suffix(".damaged"))
            self._remove(later)
        self._damaged = []

    def _steps(self) -> list[int]:
        return [int(path.name) for path in self.path.glob("*") if path.name.isdecimal()]

    def _remove(self, path: Path) -> None:
        if path.exists():
            shutil.rmtree(path.rename(path.with_suffix(".partial-old")))

    def _sweep_up(self) -> None:
        for path in self.path.glob("*.partial*"):
            shutil.rmtree(path, ignore_errors=True)


def shelves(run: Path) -> list[Shelf]:
    """Those that a run has, in the order of their members."""
    names = (re.fullmatch(r"members-(\d+)-(\d+)", path.name) for path in (run / FOLDER).glob("*"))
    found = sorted((int(name[1]), int(name[2]) + 1) for name in names if name)
    return [shelf for ends in found if (shelf := Shelf(run, range(*ends)))._steps()] or [Shelf(run, None)]


def _cause(error: Exception) -> str:
    """TensorStore wraps the system's words in a page of its own."""
    known = (os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES))
    return next((words for words in known if words in str(error)), str(error))
