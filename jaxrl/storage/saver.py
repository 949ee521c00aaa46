"""Writes checkpoints while training goes on."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from jaxrl.storage.checkpoint_files import Checkpoint
from jaxrl.storage.checkpoints import CheckpointFolder
from jaxrl.storage.log import Log

WANTED = ".checkpoint-wanted"
"""Another process asks a run for a checkpoint by making a file of this name in its folder."""


class Saver:
    """Writes one checkpoint at a time in another thread, so that there is never more than one copy of the state."""

    def __init__(self, checkpoints: CheckpointFolder, log: Log, run: Path) -> None:
        self._checkpoints, self._log, self._request = checkpoints, log, run / WANTED
        self._pending: Future[None] | None = None

    def start(self, checkpoint: Checkpoint) -> None:
        def write() -> None:
            self._log.sync()
            self._checkpoints.write(checkpoint)

        thread = ThreadPoolExecutor(1)
        self._pending = thread.submit(write)
        thread.shutdown(wait=False)

    def takes_request(self) -> bool:
        """Returns whether a checkpoint has been asked for since the last call."""
        try:
            self._request.unlink()
        except OSError:
            return False
        return True

    def poll(self) -> None:
        """Raises the error of a write that has failed, without waiting for one that is still going on."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()
