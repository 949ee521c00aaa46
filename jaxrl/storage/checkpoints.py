"""The checkpoints of one batch: whole and read back or not there, the last few kept, and damaged ones passed over."""

import contextlib
import errno
import itertools
import os
import re
import warnings
from pathlib import Path

from jaxrl.config import paths
from jaxrl.config.errors import ConfigError
from jaxrl.loop import memory
from jaxrl.storage import checkpoint_files, files
from jaxrl.storage.checkpoint_files import Checkpoint, Damaged
from jaxrl.storage.folder import CHECKPOINTS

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
        """The last that is whole, and has a state if one is wanted. It warns of damage, or refuses if all have it."""
        told = len(self._damaged)
        for step in sorted(set(self._steps()) - set(self._damaged), reverse=True):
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

    def has(self, step: int) -> bool:
        return step in self._steps()

    def last_step_with_state(self) -> int | None:
        """Judged by the folders alone, so that it is quick. Reading the checkpoint may still find damage."""
        return max((step for step in self._steps() if (self._path_of(step) / "state").is_dir()), default=None)

    def write(self, checkpoint: Checkpoint) -> None:
        """A checkpoint gets its name only once it has been read back, and older ones go only after that."""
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
            if all(checkpoints.last_step_with_state() is None for checkpoints in checkpoint_folders(self._run)):
                again = paths.word("config", self._run / "config.yaml")
                advice = f"There is no earlier one: make room or mend that, and start a new run with {again}"
            else:
                again = paths.word("resume", self._run)
                advice = f"The earlier ones are whole: make room or mend that, and go on with {again}"
            raise WriteError(f"cannot write the checkpoint {whole} ({_cause(error)}). {advice}") from error
        if os.path.lexists(whole):
            whole.rename(replaced)
        partial.rename(whole)
        self._remove(replaced)
        for old in sorted(self._steps())[:-KEPT]:
            self._remove(self.path / str(old))

    def rewind(self, step: int) -> None:
        """Clears the way for a run that goes on from `step`. Later checkpoints are set aside, and never removed.

        One that is damaged may yet be mended, and one without a state has the policy that the run had reached.
        """
        self._sweep_up()
        for later in (one for one in self._steps() if one > step):
            name = f"{later}.damaged" if later in self._damaged else f"{later}.superseded"
            names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
            free = next(one for one in names if not os.path.lexists(self.path / one))
            (self.path / str(later)).rename(self.path / free)
        self._damaged = []

    def _steps(self) -> set[int]:
        return {int(name[1]) for path in self.path.glob("*") if (name := _WHOLE.fullmatch(path.name))}

    def _path_of(self, step: int) -> Path:
        whole = self.path / str(step)
        return whole if os.path.lexists(whole) else whole.with_suffix(".replaced")

    def _remove(self, path: Path) -> None:
        """Takes the name away first, so that a kill leaves no half of a checkpoint under it."""
        if os.path.lexists(path):
            files.remove(path.rename(path.with_suffix(".partial-old")))

    def _sweep_up(self) -> None:
        """Clears up after a write that was cut short."""
        for path in list(self.path.glob("*")):
            if _LEFT_OVER.fullmatch(path.name):
                files.remove(path)
        for step in self._steps():
            whole, replaced = self.path / str(step), self.path / f"{step}.replaced"
            if os.path.lexists(whole):
                self._remove(replaced)
            else:
                replaced.rename(whole)


def checkpoint_folders(run: Path) -> list[CheckpointFolder]:
    """Those that a run has, in the order of their members."""
    names = (re.fullmatch(r"members-(\d+)-(\d+)", path.name) for path in (run / CHECKPOINTS).glob("*"))
    found = sorted((int(name[1]), int(name[2]) + 1) for name in names if name)
    return [checkpoints for ends in found if (checkpoints := CheckpointFolder(run, range(*ends)))._steps()] or [
        CheckpointFolder(run, None)
    ]


def _cause(error: Exception) -> str:
    """TensorStore wraps the system's words in a page of its own."""
    if isinstance(error, Damaged):
        return "it could not be read back"
    known = (os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES))
    return next((words for words in known if words in str(error)), str(error))
