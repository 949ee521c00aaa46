"""Lays settings over one another: the overrides over a config file's, and both over those that a sweep has pinned."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from typing import Any

from jaxrl.config import origins, parsing, paths, sources, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import settings_of
from jaxrl.config.origins import Automatic, Origin, Provenance
from jaxrl.config.parsing import PINNED
from jaxrl.config.settings import LaunchSettings
from jaxrl.config.sources import Flat
from jaxrl.config.sweeps import LISTED

PINNED_BY = ("env", "algo", "preset")
"""The settings by which a section under `pinned` says which of a sweep's combinations it is for."""


def gathered(
    overrides: Mapping[str, Any], file: str | os.PathLike[str] | None, launching: bool
) -> tuple[Flat, Provenance]:
    """Returns the overrides laid over the file's settings. Only a sweep's list has been checked."""
    overrides = parsing.with_sweeps(sources.flatten(overrides))
    for key in overrides.keys() & {"config", *([] if launching else settings_of(LaunchSettings))}:
        ours = "`out` to Trainer.run" if key in ("config", "out") else "call jax.distributed.initialize first"
        raise ConfigError(f"`{key}` cannot be set here: give it on the command line, or {ours}")
    values, provenance = ({}, Provenance()) if file is None else _from_file(file, overrides)
    return merged(values, overrides), provenance.overridden(overrides)


def merged(earlier: Flat, later: Flat) -> Flat:
    """Lays the later settings over the earlier. A later `env.KEY` also replaces each earlier `env.KEY.PART`."""
    if LISTED not in later and (listed := sweeps.listed_keys(earlier) & later.keys()):
        raise ConfigError(f"{min(listed)} is set in the sweep's list, which would win: change it there")
    wholes = tuple(f"{key}." for key in later if "." in key)
    return {key: value for key, value in earlier.items() if not key.startswith(wholes)} | later


def with_pinned(values: Flat) -> Flat:
    """Returns one combination's settings, with `pinned` replaced by its sections for that env, algorithm and preset."""
    for pinned in values.get(PINNED, ()):
        if all(pinned[key] == values.get(key) for key in PINNED_BY if key in pinned):
            values = pinned | values
    return {key: value for key, value in values.items() if key != PINNED}


def _from_file(file: str | os.PathLike[str], given: Collection[str]) -> tuple[Flat, Provenance]:
    config, path = sources.read(file), paths.local(file)
    values, provenance = parsing.with_sweeps(config.values), Provenance(format=config.format, implied=config.implied)
    if not (origin := Origin.of_config(path, config.has_format, given)):
        return values, provenance
    automatic = None
    if origins.holds_results(origin.path):  # Otherwise it is a copy, which the user may have edited.
        for key in sorted(values.keys() & {"resume", *settings_of(LaunchSettings)} - set(given)):
            raise ConfigError(f"{str(path)!r} is a run's config, and no run stores `{key}`: remove it from the file")
        settings = frozenset(key for key in ("device", "physics") if key in config.auto.get("settings", ()))
        automatic = Automatic(settings, str(values.get("device", "auto")).lower(), str(config.auto.get("machine", "")))
    return values, dataclasses.replace(provenance, origins=(origin,), automatic=automatic)
