"""Reads the words of a command that opens run folders."""

import os
from collections.abc import Sequence

from jaxrl.config import paths, sources
from jaxrl.config.errors import ConfigError


def folders_and_settings(arguments: Sequence[str]) -> tuple[list[str], sources.Flat]:
    """Splits the words into run folders and settings. A word with `=` is a folder if one of that name exists."""
    existing = set(filter(os.path.isdir, arguments))  # Unlike Path's, it never raises.
    if flags := [index for index, word in enumerate(arguments) if word.startswith("-") and word not in existing]:
        sources.from_arguments(arguments[flags[0] :])  # This refuses the flag, and quotes the value after it.
    folders = [word for word in arguments if word in existing or "=" not in word or paths.is_url(word)]
    for folder in folders:
        paths.local(folder)  # A URL is refused before JAX is imported.
    return folders, sources.from_arguments(word for word in arguments if word not in folders)


def folder_and_settings(arguments: Sequence[str], usage: str) -> tuple[str, sources.Flat]:
    """Returns a command's one run folder, and its settings. `usage` is its line, such as `jaxrl eval DIR`."""
    folders, settings = folders_and_settings(arguments)
    if len(folders) != 1:
        command = " ".join(usage.split()[:2])
        raise ConfigError(f"`{command}` takes one run folder and was given {len(folders)}: {usage}")
    if "run" in settings:
        raise ConfigError(f"the run folder takes no key: {usage}")
    return folders[0], settings
