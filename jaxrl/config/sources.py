"""Reads settings from the command line and YAML files, each into one flat `{dotted.key: value}` dict.

Values stay text until a setting parses them, so they mean the same everywhere: YAML 1.1 alone would read `1e-4` as text
and `010` as 8.
"""

import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from jaxrl.config import sb3_names
from jaxrl.config.errors import ConfigError

FORMAT = 2
"""The version of the run folder, written into its config.yaml, summary.json and checkpoints."""

Flat = dict[str, Any]


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Flat:
    """Joins nested keys with dots. `env.name` and `algo.name` become `env` and `algo`."""
    flat: Flat = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        key = {"env.name": "env", "algo.name": "algo"}.get(key, key)
        for leaf, item in (flatten(value, f"{key}.") if isinstance(value, Mapping) else {key: value}).items():
            if leaf in flat:
                raise ConfigError(f"{leaf!r} is set twice: remove one")
            flat[leaf] = item
    return flat


def from_arguments(arguments: Iterable[str]) -> Flat:
    """Reads `key=value` words. A later one wins."""
    flat: Flat = {}
    words = list(arguments)
    for argument, following in itertools.zip_longest(words, words[1:], fillvalue=""):
        key, equals, value = argument.partition("=")
        if key.startswith("-"):
            value = value or following * ("=" not in following and not following.startswith("--")) or "VALUE"
            raise ConfigError(f"settings take no dashes: write {sb3_names.of_flag(key) + '=' + value!r}")
        if not (equals and key):
            raise ConfigError(f"expected key=value with no spaces, such as env=hopper, not {argument!r}")
        if not value:
            raise ConfigError(f"{key!r} has no value: write it straight after the =")
        flat |= flatten({key: value})
    return flat


def from_file(path: str | os.PathLike[str]) -> Flat:
    """Reads a YAML config file."""
    where = f"config file {os.fspath(path)!r}"
    try:
        return from_yaml(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read {where}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{where}{line} is not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{where} is not UTF-8 text: save it as UTF-8") from None
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def from_yaml(data: bytes) -> Flat:
    document = yaml.load(data, _TextLoader) or {}
    if not isinstance(document, dict):
        raise ConfigError("expected lines of `key: value`, such as `env: hopper`")
    flat = flatten(document)
    check_format(flat.pop("format", FORMAT))
    # A section whose lines are all commented out reads as empty text.
    return {key: value for key, value in flat.items() if not (key in ("env", "algo") and value == "")}


def check_format(version: Any) -> None:
    """Refuses what a later release stored."""
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise ConfigError(f"it has format {version!r}, and this jaxrl reads up to format {FORMAT}: upgrade jaxrl")


class _TextLoader(yaml.BaseLoader):
    """Keeps scalars as text, and refuses the repeated keys that YAML loaders silently drop."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise ConfigError(f"line {key.start_mark.line + 1} sets {key.value!r} again: remove one")
        return super().construct_mapping(node, deep)
