"""The environment variables that concern the physics. They reach every command and `Simulator` alike."""

import os

from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import Rule, Setting

ALLOW_INEXACT = "JAXRL_ALLOW_INEXACT_PHYSICS"
"""Lets a back end that is named run although it fails the check against C MuJoCo."""
WARP_DETERMINISTIC = "JAXRL_WARP_DETERMINISTIC"
"""Has Warp sort its contacts and sums, so that it gives the same bits each time on a GPU."""
WARP_CONTACTS, WARP_ROWS = "JAXRL_WARP_CONTACTS", "JAXRL_WARP_ROWS"
"""The room that each env starts a step with."""


def is_on(name: str) -> bool:
    if (text := os.environ.get(name) or "0") not in ("0", "1"):
        raise ConfigError(f"the environment variable {name} takes 0 or 1, not {text!r}")
    return text == "1"


def count(name: str, most: int) -> int | None:
    """Returns a whole number of at least 1, or None if the variable is not set."""
    text = os.environ.get(name)
    return int(Setting(int, 0, Rule(minimum=1, maximum=most)).parse(name, text)) if text else None
