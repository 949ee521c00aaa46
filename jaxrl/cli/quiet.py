"""Shows each of Orbax's warnings as one line, without the tracebacks of a failure that the run reports itself."""

import logging
import warnings

import absl.logging


def orbax() -> None:
    """Quietens Orbax, each of whose threads would log a traceback when a write fails."""
    absl.logging.get_absl_logger().addFilter(_is_shown_as_it_is)


def _is_shown_as_it_is(record: logging.LogRecord) -> bool:
    if "orbax" not in record.pathname or record.levelno < logging.WARNING:
        return True
    raised_again = record.levelno >= logging.ERROR and record.exc_info
    if not raised_again:
        warnings.warn(f"Orbax: {record.getMessage()}", stacklevel=1)
    return False
