"""Lays settings over one another: the overrides over a config file's, and both over those that a sweep has pinned."""

from jaxrl.config import sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.parsing import PINNED
from jaxrl.config.sources import Flat
from jaxrl.config.sweeps import LISTED

PINNED_BY = ("env", "algo", "preset")
"""The settings by which a section under `pinned` says which of a sweep's combinations it is for."""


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
