"""Reads settings from the command line and YAML files, each into one flat `{dotted.key: value}` dict.

Values stay text until a setting parses them, so they mean the same everywhere: YAML 1.1 alone would read `1e-4` as text
and `010` as 8. A config file may be a stored run's, whose settings are trusted less than the user's own, so this module
also notes which came from a run.
"""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml

from jaxrl.config import limits, paths, sb3_names, sweeps, yaml_text
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import settings_of
from jaxrl.config.settings import LaunchSettings, OriginSettings, RunSettings, WrapperSettings

FORMAT = 4
"""The version of the run folder's format, which a run writes into its config.yaml, summary.json and checkpoints."""

_WRITTEN_BY_A_RUN = ("metrics.jsonl", "summary.json", "curves.png", "checkpoints", ".lock")

Flat = dict[str, Any]


class ConfigFile(NamedTuple):
    """The settings in a file, and what a run adds to them in its config.yaml."""

    values: Flat
    has_format: bool
    auto: Flat | None  # It names the `settings` that were `auto`, and the `machine` that they were chosen on.
    wrappers: tuple[str, ...]  # Of env.frame_stack and env.action_repeat, it has those that were not the env's own.
    format: str


@dataclasses.dataclass(frozen=True)
class Origin:
    """A run that supplied settings. Every setting counts as the run's unless the user is known to have given it."""

    path: Path  # This is the run's folder, or a copy of its config.yaml that lies elsewhere.
    given: frozenset[str] = frozenset()

    @classmethod
    def of_config(cls, file: Path, has_format: bool, given: Iterable[str]) -> Self | None:
        """Returns the run that wrote a config file, known by its `format` or the files beside it. A user's has none."""
        for place in (file, file.resolve()):
            folder, is_named_so = place.parent, place.name == "config.yaml"
            if has_format:  # In the current folder, with no results beside it, it is the user's own copy.
                in_run = holds_results(folder) or (is_named_so and folder.resolve() != Path.cwd())
            else:
                in_run = is_named_so and holds_results(folder)
            if in_run:
                return cls(folder, frozenset(given))
        return cls(file, frozenset(given)) if has_format else None


@dataclasses.dataclass(frozen=True)
class Automatic:
    """The settings of a stored run that were `auto`. Its config.yaml has what was chosen for them."""

    settings: frozenset[str]
    device: str
    machine: str = ""  # They were chosen on this kind of machine. Older runs do not say.

    @classmethod
    def inferred(cls, values: Mapping[str, Any], pinned: Iterable[Mapping[str, Any]]) -> Self:
        """Guesses them for an older run: a setting was `auto` if it has the value that `auto` would have given it.

        `device: cpu` is taken as meant, since it works on every machine.
        """
        device = str(values.get("device", "auto"))
        settings = {"device"} if device in ("gpu", "tpu") else set()
        fastest = "simd" if device == "cpu" else "mjx"
        physics = [section.get("physics") for section in (values, *pinned)]
        if fastest in physics and not isinstance(values.get("physics"), sweeps.Sweep):
            settings.add("physics")
        return cls(frozenset(settings), device)

    def without(self, given: Iterable[str]) -> Self:
        return dataclasses.replace(self, settings=self.settings.difference(given))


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


def from_file(path: str | os.PathLike[str]) -> Flat:
    return read(path).values


def read(path: str | os.PathLike[str]) -> ConfigFile:
    """Reads a YAML config file. Each error names the file."""
    place, where = paths.local(path), f"config file {os.fspath(path)!r}"
    try:
        with place.open("rb") as file:
            return _config(file.read(limits.MAX_BYTES + 1))
    except OSError as error:
        raise ConfigError(f"cannot read {where}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"{where}, {yaml_text.explain(error)}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{where} is not UTF-8 text: save it as UTF-8") from None
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def from_yaml(data: bytes) -> Flat:
    return _config(data).values


def _config(data: bytes) -> ConfigFile:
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
    check_format(version := flat.pop("format", FORMAT))
    auto = {name: flat.pop(f"auto.{name}") for name in ("settings", "machine") if f"auto.{name}" in flat}
    noted = flat.pop("wrappers") if "format" in document and isinstance(flat.get("wrappers"), list) else []
    wrappers = tuple(key for name in settings_of(WrapperSettings) if (key := f"env.{name}") in noted)
    # A section whose lines are all commented out reads as empty text.
    values = {key: value for key, value in flat.items() if not (key in ("env", "algo") and value == "")}
    return ConfigFile(values, "format" in document, auto or None, wrappers, str(version))


def check_format(version: Any) -> None:
    """Refuses a file that a later release wrote in a format which this one does not know."""
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise ConfigError(f"it has format {version!r}, and this jaxrl reads up to format {FORMAT}: upgrade jaxrl")


def is_winner(file: Path) -> bool:
    """Returns whether a search wrote this config file. It holds every setting, as a run's config.yaml does."""
    return file.name == "best.yaml" and file.with_name("search.yaml").is_file()


def holds_results(folder: Path) -> bool:
    """Returns whether a run wrote here. One entry such as `checkpoints` alone could be another program's."""
    has_checkpoint = any(next(folder.glob(f"checkpoints/{steps}/description"), None) for steps in ("*", "*/*"))
    return has_checkpoint or sum((folder / name).exists() for name in _WRITTEN_BY_A_RUN) >= 2
