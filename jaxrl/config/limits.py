"""Limits the size and the nesting of settings, wherever they come from."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from jaxrl.config.errors import ConfigError

MAX_BYTES = 4_000_000  # This limits a config file, its text once its aliases are expanded, and any one value.
MAX_VALUES = 100_000  # This limits the keys and values in a config file once its aliases are expanded.
MAX_DEPTH = 32  # This limits the nesting of lists, sections and brackets, and the dots in a key.
MAX_KEY_LENGTH = 300


def too_deep(what: str) -> ConfigError:
    return ConfigError(f"{what} is nested more than {MAX_DEPTH} deep, which is the limit: flatten it")


def check_key(key: str) -> None:
    if key.count(".") >= MAX_DEPTH:
        raise too_deep(f"the setting {key[:40]}...")
    if len(key) > MAX_KEY_LENGTH:
        raise ConfigError(f"the key {key[:40]}... is longer than the limit of {MAX_KEY_LENGTH} characters: shorten it")


def check_value(key: str, value: Any, depth: int = 0) -> None:
    """Refuses a value that is too long, or whose lists, dictionaries or brackets are nested too deeply."""
    if isinstance(value, str):
        if len(value) > MAX_BYTES:
            raise ConfigError(f"{key} is longer than the limit of {MAX_BYTES:,} characters: give the path of a file")
        if value.endswith((")", "]")) and _bracket_depth(value) > MAX_DEPTH:
            raise too_deep(key)
    elif isinstance(value, list | tuple | Mapping):
        if depth >= MAX_DEPTH:
            raise too_deep(key)
        for item in value.values() if isinstance(value, Mapping) else value:
            check_value(key, item, depth + 1)


def _bracket_depth(text: str) -> int:
    steps = (1 if bracket in "[({" else -1 for bracket in re.findall(r"[\[\](){}]", text))
    return max(itertools.accumulate(steps), default=0)
