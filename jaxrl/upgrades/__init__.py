"""Upgrades what earlier releases stored, in memory and as it is read. No other package knows of older formats.

Each stored file carries the number of its own format, since a resume leaves some files of a folder as they are.
docs/run-folder.md lists the formats. A change to what is stored raises `FORMAT`, adds its upgrade here, and adds a run
to tests/stored/.

Without JAX:
    `settings` upgrades config.yaml and search.yaml, `summaries` the JSON files, and `import_paths` the names of our
    classes and functions in any of them.
With JAX:
    `checkpoints` upgrades a checkpoint's files and its policy, and `states` the arrays of a training state.
    `own_classes` finds a user's class that would not act as it did, and `actuators` gives a task the ones that it had.
"""

from typing import Any

from jaxrl.config.errors import ConfigError

OLDEST_FORMAT = 1
FORMAT = 7
"""The format that this release writes."""


def checked_format(stored: Any) -> int:
    """Returns the number of a file's format, and refuses one that a later release wrote."""
    if str(stored) not in map(str, range(OLDEST_FORMAT, FORMAT + 1)):
        raise ConfigError(f"it has format {stored!r}, and this jaxrl reads up to format {FORMAT}: upgrade jaxrl")
    return int(stored)
