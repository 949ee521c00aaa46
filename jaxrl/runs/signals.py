"""Holds Ctrl-C and SIGTERM back until a run has been saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Collects the signals in the list that it yields, and on leaving passes the first to its usual handler.

    Raised at once, KeyboardInterrupt could surface inside a physics callback or half-way through a file.
    """
    received: list[int] = []
    previous = {}
    if threading.current_thread() is threading.main_thread():  # Only it may set handlers, and only it gets signals.
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, lambda caught, _: received.append(caught))
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
