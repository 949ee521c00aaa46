"""Keeps Orbax's threads from printing what the run reports itself, in one line."""

import logging
import sys
from typing import Any

import absl.logging


def orbax() -> None:
    """When a write fails, each of its threads logs a traceback, and each array still under way prints another."""
    absl.logging.get_absl_logger().addFilter(lambda record: "orbax" not in record.pathname)
    logging.getLogger("asyncio").addFilter(lambda record: "OCDBT database" not in record.getMessage())
    show_other = sys.unraisablehook

    def show(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            show_other(unraisable)

    sys.unraisablehook = show
