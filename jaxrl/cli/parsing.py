"""Reads the words of a command that opens run folders."""

from collections.abc import Sequence
from pathlib import Path

from jaxrl.config import sources
from jaxrl.config.errors import ConfigError


def folders_and_settings(arguments: Sequence[str]) -> tuple[list[str], sources.Flat]:
    """A folder's name may have `=` in it."""
    if flags := [index for index, word in enumerate(arguments) if word.startswith("-") and not Path(word).is_dir()]:
        sources.from_arguments(arguments[flags[0] :])  # Refuses it, with the value that follows.
    folders = [word for word in arguments if Path(word).is_dir() or "=" not in word]
    return folders, sources.from_arguments(word for word in arguments if word not in folders)


def folder_and_settings(arguments: Sequence[str], usage: str) -> tuple[str, sources.Flat]:
    """`usage` is the command's line, such as `jaxrl eval DIR [env=OTHER]`."""
    folders, settings = folders_and_settings(arguments)
    if len(folders) != 1:
        command = " ".join(usage.split()[:2])
        raise ConfigError(f"`{command}` takes one run folder and was given {len(folders)}: {usage}")
    if "run" in settings:
        raise ConfigError(f"the run folder takes no key: {usage}")
    return folders[0], settings
