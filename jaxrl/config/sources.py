"""Reads settings from the command line and YAML files, each into one flat `{dotted.key: value}` dict.

Values stay text until a setting parses them, so they mean the same everywhere: YAML 1.1 alone would read `1e-4` as text
and `010` as 8. A file that a run or a search stored is upgraded as it is read.
"""

import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from jaxrl.config import limits, origins, paths, sb3_names, sweeps, yaml_text
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import settings_of
from jaxrl.config.settings import LaunchSettings, OriginSettings, RunSettings, WrapperSettings
from jaxrl.upgrades import FORMAT, checked_format
from jaxrl.upgrades import settings as upgrades

Flat = dict[str, Any]


class ConfigFile(NamedTuple):
    """The settings in a file, and what a run adds to them in its config.yaml."""

    values: Flat
    has_format: bool
    format: int  # A user's own file counts as having today's.
    auto: Flat  # It names the `settings` that were `auto`, and the `machine` that they were chosen on.
    wrappers: tuple[str, ...]  # Of env.frame_stack and env.action_repeat, it has those that were not the env's own.

    @property
    def implied(self) -> Flat:
        """Values for the settings that a file of this format could not hold."""
        return upgrades.implied(self.values, self.format)


_TOP_KEYS = {"env", "algo", "sweep", "pinned", "format", "auto", "pbt", "space", "budget"}.union(
    *map(settings_of, (RunSettings, OriginSettings, LaunchSettings))
)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Flat:
    """Joins nested keys with dots. `env.name` and `algo.name` become `env` and `algo`."""
    flat: Flat = {}
    for name, value in nested.items():
        key = sweeps.SYNONYMS.get(f"{prefix}{name}", f"{prefix}{name}")
        limits.check_key(key)
        if not isinstance(value, Mapping):
            limits.check_value(key, value)
        for leaf, item in (flatten(value, f"{key}.") if isinstance(value, Mapping) else {key: value}).items():
            if leaf in flat:
                raise ConfigError(f"{leaf!r} is set twice: remove one")
            flat[leaf] = item
    return flat


def from_arguments(arguments: Iterable[str]) -> Flat:
    """Reads the `key=value` words of a command line. If a key is given twice, the later value wins."""
    flat: Flat = {}
    words = list(arguments)
    for argument, following in itertools.zip_longest(words, words[1:], fillvalue=""):
        key, equals, value = argument.partition("=")
        if key.startswith("-"):
            if not value:
                value = following if following and "=" not in following and not following.startswith("--") else "VALUE"
            raise ConfigError(f"settings take no dashes: write {sb3_names.of_flag(key) + '=' + value!r}")
        if not (equals and key):
            raise ConfigError(f"expected key=value with no spaces, such as env=hopper, not {argument!r}")
        if not value:
            raise ConfigError(f"{key!r} has no value: write it straight after the =")
        flat |= flatten({key: value})
    return flat


def read(path: str | os.PathLike[str]) -> ConfigFile:
    """Reads a YAML config file. Each error names the file."""
    place, where = paths.local(path), f"config file {os.fspath(path)!r}"
    format_ = read(place.with_name("search.yaml")).format if origins.is_winner(place) else None
    with yaml_text.errors_of(where), place.open("rb") as file:
        return _config(file.read(limits.MAX_BYTES + 1), format_)


def from_yaml(data: bytes) -> Flat:
    return _config(data).values


def _config(data: bytes, format_: int | None = None) -> ConfigFile:
    """`format_` is that of a stored file which does not say its own."""
    if len(data) > limits.MAX_BYTES:
        raise ConfigError(f"it is larger than the limit of {limits.MAX_BYTES:,} bytes: make it smaller")
    document, templates = yaml_text.load(data)
    if advice := sb3_names.zoo_advice(document):
        raise ConfigError(advice)
    if not isinstance(document := document or {}, dict):
        raise ConfigError("expected lines of `key: value`, such as `env: hopper`")
    # A key of the user's own, such as `defaults: &defaults`, only holds what its aliases bring in elsewhere.
    templates = {key for key in templates if key.partition(".")[0] not in _TOP_KEYS}
    flat = flatten({key: value for key, value in document.items() if key not in templates})
    if "trust" in flat:
        raise ConfigError("`trust` is never read from a file: remove it, and give trust=PACKAGE with the command")
    if format_ := checked_format(flat.pop("format")) if "format" in flat else format_:
        flat = upgrades.upgraded(flat, format_, of_a_run="format" in document and "budget" not in document)
    auto = {name: flat.pop(f"auto.{name}") for name in ("settings", "machine") if f"auto.{name}" in flat}
    listed = flat.pop("wrappers") if "format" in document and isinstance(flat.get("wrappers"), list) else []
    wrappers = tuple(key for name in settings_of(WrapperSettings) if (key := f"env.{name}") in listed)
    # A section whose lines are all commented out reads as empty text.
    values = {key: value for key, value in flat.items() if not (key in ("env", "algo") and value == "")}
    return ConfigFile(values, "format" in document, format_ or FORMAT, auto, wrappers)
