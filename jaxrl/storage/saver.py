"""Writes checkpoints while training goes on."""

from concurrent.futures import Future, ThreadPoolExecutor

from jaxrl.storage.checkpoint_files import Checkpoint
from jaxrl.storage.checkpoints import CheckpointFolder
from jaxrl.storage.log import Log


class Saver:
    """Writes one checkpoint at a time in another thread, so that there is never more than one copy of the state."""

    def __init__(self, checkpoints: CheckpointFolder, log: Log) -> None:
        self._checkpoints, self._log = checkpoints, log
        self._pending: Future[None] | None = None

    def start(self, checkpoint: Checkpoint) -> None:
        def write() -> None:
            self._log.sync()
            self._checkpoints.write(checkpoint)

        thread = ThreadPoolExecutor(1)
        self._pending = thread.submit(write)
        thread.shutdown(wait=False)

    def poll(self) -> None:
        """Raises the error of a write that has failed, without waiting for one that is still going on."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()
