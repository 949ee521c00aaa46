"""A small process that answers Ctrl-C and SIGTERM for a command. It runs as a script, and imports none of jaxrl.

The command itself cannot be relied on: Python runs no handler while its main thread is in native code, and no other
thread either while that code holds the interpreter's lock. It does write each signal's number to a pipe, at once.

That pipe is this process's input. The command also writes to it what it is waiting for, as lines with the top bit of
each byte set, so that they differ from the numbers. A number on this process's output tells the command to exit.
"""

import contextlib
import json
import os
import signal
import sys
import threading
import time

TEXT_BIT = 0x80
_SECONDS_AFTER_THE_FIRST, _SECONDS_AFTER_THE_SECOND = 3.0, 0.6
"""How long a command has to exit before it is killed. Loading a library can hold the interpreter's lock for a while."""


def watch(command: int, names: dict[int, str], echo_seconds: float) -> None:
    """Serves the process `command` until its end of the pipe closes."""
    for number in names:
        signal.signal(number, signal.SIG_IGN)  # A cluster signals every process of a job.
    waiting_for, line, first_time = "", "", None
    while data := os.read(0, 4096):
        for byte in data:
            if byte == TEXT_BIT | ord("\n"):
                waiting_for, line = line, ""
            elif byte & TEXT_BIT:
                line += chr(byte ^ TEXT_BIT)
            elif byte in names and first_time is None:
                first_time = time.monotonic()
                if waiting_for:
                    _say(
                        f"{names[byte]}: waiting for {waiting_for}, to stop with the run saved. A second one exits at"
                        " once, with only the checkpoints so far"
                    )
                else:
                    _say(f"{names[byte]}: stopped")
                    _end(command, byte, _SECONDS_AFTER_THE_FIRST)
            elif byte in names and first_time is not None and time.monotonic() - first_time > echo_seconds:
                if waiting_for:
                    _say(f"{names[byte]}: stopped without waiting for {waiting_for}")
                _end(command, byte, _SECONDS_AFTER_THE_SECOND)


def _end(command: int, number: int, seconds: float) -> None:
    """Tells the command to exit, and kills it if it is still there after `seconds`."""
    with contextlib.suppress(OSError):
        os.write(1, bytes([number]))
    # On Windows, `kill` ends a process with the number that it is given as its status.
    deadline = threading.Timer(seconds, os.kill, (command, getattr(signal, "SIGKILL", 128 + number)))
    deadline.daemon = True
    deadline.start()


def _say(message: str) -> None:
    start = "\n" if os.isatty(2) else ""  # The line that the cursor is on has a progress bar, or ^C.
    with contextlib.suppress(OSError):
        os.write(2, f"{start}{message}\n".encode())


if __name__ == "__main__":
    process, signals, seconds = json.loads(sys.argv[1])
    watch(process, dict(signals), seconds)
