"""The settings by which a stored run's env is built as the release that stored the run built it."""

from collections.abc import Mapping
from typing import Any

ACTUATORS = "env.former_actuators"
"""Whether `add_motors` and `add_servos` work as they did up to format 3. With `auto`, it need not make a difference."""


def settings(stored_format: Any) -> dict[str, str]:
    """Returns what a run or a search of this format would have stored, had it known of these settings."""
    return {ACTUATORS: "auto"} if str(stored_format) in ("1", "2", "3") else {}


def among(values: Mapping[str, Any]) -> dict[str, str]:
    """Returns these settings of a stored run's, for another env that its policy is to act in."""
    sections = [values, *values.get("pinned", ())]
    return {ACTUATORS: "auto"} if any(ACTUATORS in section for section in sections) else {}
