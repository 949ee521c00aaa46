"""Keeps up with a run that is still training."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxrl.config.errors import ConfigError
from jaxrl.storage.checkpoints import checkpoint_folders
from jaxrl.storage.saver import WANTED
from jaxrl.storage.stored import StoredRun

_SECONDS = 3.0


class Following:
    """Asks a run for a checkpoint every few seconds, since by default it writes one only every five minutes."""

    def __init__(self, folder: Path, open_run: Callable[[], StoredRun]) -> None:
        self._folder, self._open, self._due = folder, open_run, 0.0
        self._seen: list[set[int]] = []

    @property
    def is_training(self) -> bool:
        """A run writes its config first and its summary last. Trying its lock could keep a resume from starting."""
        try:
            return (self._folder / "summary.json").stat().st_mtime < (self._folder / "config.yaml").stat().st_mtime
        except FileNotFoundError:
            return not (self._folder / "summary.json").exists()

    def newer(self) -> StoredRun | None:
        """Returns the run if it has a policy that this has not returned yet."""
        if time.monotonic() < self._due:
            return None
        self._due, is_training = time.monotonic() + _SECONDS, self.is_training
        with contextlib.suppress(OSError):  # It may be someone else's run, which is then followed at its own pace.
            if is_training:
                (self._folder / WANTED).open("x").close()
        if (steps := [one.steps() for one in checkpoint_folders(self._folder)]) == self._seen:
            return None
        try:
            run = self._open()
        except (ConfigError, OSError):
            if not is_training:
                raise
            return None  # It has no checkpoint yet, or has just replaced one.
        self._seen = steps
        return run

    @contextlib.contextmanager
    def tidied(self) -> Iterator[None]:
        """Takes back a request that the run has not answered."""
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                (self._folder / WANTED).unlink()
