"""`Instances` in worker processes.

They are plain subprocesses. Forking a process that runs JAX can deadlock, and `multiprocessing`'s other ways of
starting run the user's script again.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import traceback
from typing import Any

import cloudpickle
import numpy as np

from jaxrl.envs.adapters.instances import Instances

_START = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); from {__name__} import serve; serve()"
_SECONDS_TO_CLOSE = 10


class Worker:
    """Takes one call at a time: `send` it, and `receive` its result."""

    def __init__(self, instances: Instances) -> None:
        # In a session of its own, so that Ctrl-C reaches only the trainer, which then ends its chunk and saves.
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _START], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self.send(sys.path)
        self.send(cloudpickle.dumps(instances))

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` tells of a worker that has gone.
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> Any:
        try:
            result, failure = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise RuntimeError(f"an env's worker process ended with status {self._process.wait()}") from None
        if failure:
            raise RuntimeError(f"the env failed in its worker process:\n\n{failure}")
        return result

    def close(self) -> None:
        try:
            self._process.communicate(timeout=_SECONDS_TO_CLOSE)  # It ends with its input.
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()


def serve() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A cluster signals every process of a job.
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the env prints must not get among the replies.
    instances: Instances = pickle.loads(pickle.load(requests))
    with contextlib.closing(instances), contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(_answer(instances, *pickle.load(requests)), replies)
            replies.flush()


def _answer(instances: Instances, method: str, slots: list[int], values: np.ndarray) -> tuple[Any, str | None]:
    try:
        return getattr(instances, method)(slots, values), None
    except Exception:
        return None, traceback.format_exc()
