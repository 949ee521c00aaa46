"""Reads the words of a command that opens run folders."""

import os
from collections.abc import Sequence
from typing import Any

from jaxrl.config import paths, sources
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import parse_all, settings_of
from jaxrl.config.registry import ENVS
from jaxrl.config.settings import OriginSettings, RunSettings, trusted_packages

ABOUT_A_PLAYER = """\
  env=NAME          another env with the same spaces, such as gymnasium/Hopper-v5; by default the run's own
  env.KEY=VALUE     a setting of the env
  member=N          of a sweep; by default the first seed of the best setting
  checkpoint=last   the `last` policy, or the `best` of those evaluated during training
  seed=N            decides the episode; by default the member's, which gives the first of its own evaluation
  device=NAME       auto, cpu, gpu, tpu; by default the run's
  physics=NAME      auto, simd, mujoco, mjx, warp; by default the run's
  trust=PACKAGE     installed packages whose functions the run may call, with commas between them"""
_OF_A_PLAYER = ("member", "checkpoint", "seed", "device", "physics")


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


def of_a_player(given: sources.Flat, own: type) -> tuple[Any, dict[str, Any], frozenset[str]]:
    """Returns a command's `own` settings, those in `ABOUT_A_PLAYER` that choose what plays, and what is trusted."""
    given, known = dict(given), {**settings_of(RunSettings), **settings_of(OriginSettings)}
    settings = {key: given.pop(key) for key in list(given) if key.partition(".")[0] == "env"}
    settings |= {key: known[key].parse(key, given.pop(key)) for key in _OF_A_PLAYER if key in given}
    trust = trusted_packages(given.pop("trust", None))
    chosen = own(**parse_all("", own, given, also=["env", "trust", *_OF_A_PLAYER]))
    if "env" in settings:
        ENVS.canonical(settings["env"])
    return chosen, settings, trust
