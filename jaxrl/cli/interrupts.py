"""Answers Ctrl-C and SIGTERM on the command line, whatever the command is doing.

While nothing needs saving, the first one exits. Otherwise it says what it waits for, and the second one exits.
`sentinel` decides which, and this is the command's side of it.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxrl.cli.sentinel import TEXT_BIT
from jaxrl.trainer import signals

_children: set[subprocess.Popen[bytes]] = set()


@contextlib.contextmanager
def answered() -> Iterator[list[int]]:
    """Yields the signals that have come, so that a command which stopped in good order can exit with their status."""
    if not signals.on_main_thread():
        yield []
        return
    with contextlib.closing(_Sentinel()) as sentinel, signals.listening(sentinel):
        yield sentinel.received


def call(command: Sequence[str]) -> int:
    """Runs another process without its standard output, and returns its status. A signal that ends this one ends it."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _children.add(child)
        try:
            return child.wait()
        finally:
            _children.remove(child)


class _Sentinel:
    def __init__(self) -> None:
        self.received: list[int] = []
        self._waiting_for = signals.NOTHING
        names = [(number, name) for number, name in signals.NAMES.items() if number in signals.usual_handlers()]
        arguments = json.dumps([os.getpid(), names, signals.ECHO_SECONDS])
        # It is kept out of the terminal's reach, so that Ctrl-C cannot end it while it starts.
        process: Any = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("sentinel.py"), arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=sys.platform != "win32",
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._process = process
        if sys.platform != "win32":
            os.set_blocking(self._process.stdin.fileno(), False)
            os.register_at_fork(after_in_child=self._let_go)
        self._usual_pipe = signal.set_wakeup_fd(self._process.stdin.fileno())
        self._thread = threading.Thread(target=self._obey, daemon=True)
        self._thread.start()

    def wait_for(self, what: str) -> None:
        if what != self._waiting_for:
            self._waiting_for = what
            with contextlib.suppress(OSError):
                self._process.stdin.write(bytes(byte | TEXT_BIT for byte in f"{what}\n".encode("ascii")))

    def handle(self, number: int, frame: Any) -> None:
        self.received.append(number)
        needs_no_saving = self._waiting_for == signals.NOTHING
        if not self._thread.is_alive() and (needs_no_saving or len(self.received) > 1):  # The sentinel was killed.
            _exit(number)

    def close(self) -> None:
        self._let_go()
        self._process.kill()
        self._process.wait()
        self._thread.join()
        self._process.stdout.close()

    def _let_go(self) -> None:
        """Stops sending signals to the sentinel. A forked process must too, or its Ctrl-C would count as a second."""
        if not self._process.stdin.closed:
            signal.set_wakeup_fd(self._usual_pipe)
            self._process.stdin.close()

    def _obey(self) -> None:
        if order := self._process.stdout.read(1):
            _exit(order[0])


def _exit(number: int) -> NoReturn:
    for child in list(_children):
        child.kill()
    os._exit(128 + number)
