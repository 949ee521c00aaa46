"""Holds the first Ctrl-C or SIGTERM back until a run has been saved. A second one is not held back.

Raised at once, KeyboardInterrupt could surface inside a physics callback or half-way through a file.
"""

import atexit
import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol

NOTHING = ""
"""The value of `wait_for` while a run has nothing to save, so that a signal may end it at once."""
ECHO_SECONDS = 0.1
"""A signal this soon after the first is the same one: `timeout` and some launchers deliver each twice."""
NAMES = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM"}
if hasattr(signal, "SIGBREAK"):  # Windows sends this where other systems send SIGTERM.
    NAMES[signal.SIGBREAK] = "Ctrl-Break"


class Listener(Protocol):
    received: list[int]

    def wait_for(self, what: str) -> None:
        """Takes note of what a run must finish before it can stop."""

    def handle(self, number: int, frame: Any) -> None:
        """Handles a signal, with the arguments that `signal.signal` gives a handler."""


_listener: Listener | None = None


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Gives the signals to `listener`, except those that are ignored. Only the main thread may do this."""
    global _listener
    outer, usual, process = _listener, usual_handlers(), os.getpid()

    def handle(number: int, frame: Any) -> None:
        if os.getpid() == process:
            listener.handle(number, frame)
        else:  # A process that an env has forked inherits this handler, and has no run to save.
            _pass_on(number, usual[number])

    try:
        _listener = listener
        for number in usual:
            signal.signal(number, handle)
        yield
    finally:
        _listener = outer
        for number, handler in usual.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Collects the signals in the list that it yields, and on leaving passes the first to its usual handler.

    Where a listener has them already, as on the command line, it is left to that one to act on them.
    """
    if not on_main_thread():
        yield []
    elif _listener:
        with listening(_listener):  # An env's library may have set handlers of its own since.
            yield _listener.received
    else:
        holder = _Holder()
        with listening(holder):
            yield holder.received
        if holder.received:
            signal.raise_signal(holder.received[0])


def wait_for(what: str) -> None:
    """Says what the run is doing from now on, in words that follow "waiting for"."""
    if _listener and on_main_thread():
        _listener.wait_for(what)


def on_main_thread() -> bool:
    """Returns whether this is the main thread, which alone may set signal handlers and alone runs them."""
    return threading.current_thread() is threading.main_thread()


def usual_handlers() -> dict[int, Any]:
    found = {int(number): signal.getsignal(number) for number in NAMES}
    return {number: handler for number, handler in found.items() if handler not in (signal.SIG_IGN, None)}


class _Holder:
    """Holds the signals of a run in a user's program. Like any Python handler, it waits for native code to return."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._usual, self._waiting_for, self._first_time = usual_handlers(), NOTHING, 0.0

    def wait_for(self, what: str) -> None:
        self._waiting_for = what

    def handle(self, number: int, frame: Any) -> None:
        usual = self._usual[number]
        if self.received:
            if time.monotonic() - self._first_time > ECHO_SECONDS:
                # As Python exits, JAX waits for the program that is running, and no handler could end that wait.
                atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)
                _pass_on(number, usual, frame)
            return
        # It is noted even if it is passed on at once: an import or a finaliser may swallow KeyboardInterrupt.
        self.received.append(number)
        self._first_time = time.monotonic()
        if self._waiting_for == NOTHING and usual in (signal.SIG_DFL, signal.default_int_handler):
            _pass_on(number, usual, frame)
        logging.getLogger("jaxrl").warning(
            "%s: waiting for %s, to stop with the run saved. A second one does not wait",
            NAMES[signal.Signals(number)],
            self._waiting_for or "the compile to end",
        )


def _pass_on(number: int, handler: Any, frame: Any = None) -> None:
    if callable(handler):
        handler(number, frame)
    else:
        signal.signal(number, handler)
        signal.raise_signal(number)
