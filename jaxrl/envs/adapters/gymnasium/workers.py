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
import threading
import time
import traceback
from typing import Any

import cloudpickle
import numpy as np
import psutil

from jaxrl.config.errors import ConfigError
from jaxrl.envs.adapters.gymnasium.instances import Instances

_START = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); from {__name__} import serve; serve()"
_SECONDS_TO_CLOSE = 10
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_TO_OUTLIVE = 2


class Worker:
    """A process that steps some envs. It takes one call at a time: `send` it, and then `receive` its result."""

    def __init__(self, instances: Instances) -> None:
        command = [sys.executable, "-c", _START]
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **_apart_from_the_terminal()
        )
        self.send(sys.path)
        self.send(os.getpid())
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
        if isinstance(failure, ConfigError):
            raise failure
        if failure:
            raise RuntimeError(f"the env failed in its worker process:\n\n{failure}")
        return result

    def close(self) -> None:
        try:
            self._process.communicate(timeout=_SECONDS_TO_CLOSE)  # It ends with its input.
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()


def _apart_from_the_terminal() -> dict[str, Any]:
    """Returns options for `Popen` that keep Ctrl-C from the worker, so the trainer can end its chunk and save."""
    if sys.platform == "win32":  # It has no sessions, and ignores that option.
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def serve() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A cluster signals every process of a job.
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the env prints must not get among the replies.
    threading.Thread(target=_end_after, args=[pickle.load(requests)], daemon=True).start()
    instances: Instances = pickle.loads(pickle.load(requests))
    with contextlib.closing(instances), contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(_answer(instances, *pickle.load(requests)), replies)
            replies.flush()


def _end_after(trainer: int) -> None:
    """Ends this process once the trainer's has gone. An env that hangs would else keep it, and a core, for ever."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(trainer)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    time.sleep(_SECONDS_TO_OUTLIVE)  # An env that does not hang is closing.
    os._exit(1)


def _answer(instances: Instances, method: str, slots: list[int], values: np.ndarray) -> tuple[Any, Any]:
    """Runs one call and returns (result, failure). A failure is a `ConfigError`, or another error's traceback."""
    try:
        return getattr(instances, method)(slots, values), None
    except ConfigError as error:
        return None, error
    except Exception:
        return None, traceback.format_exc()
