"""Reads the file of `reference=`, which has for each env the returns that count as 0 and as 1."""

import math
from collections.abc import Collection
from typing import Any

from jaxrl.config import limits, paths, yaml_text
from jaxrl.config.errors import ConfigError, unknown

References = dict[str, tuple[float, float]]

_FORM = "write a line such as `hopper: [20, 3500]` for each env, with the returns that count as 0 and as 1"


def read(file: str, envs: Collection[str]) -> References:
    """The file may list more envs than the report's, but must have all of those."""
    where = f"reference={file!r}"
    with yaml_text.errors_of(where), paths.local(file).open("rb") as opened:
        if len(data := opened.read(limits.MAX_BYTES + 1)) > limits.MAX_BYTES:
            raise ConfigError(f"it is larger than the limit of {limits.MAX_BYTES:,} bytes")
        listed = yaml_text.load(data)[0]
    if not isinstance(listed, dict):
        raise ConfigError(f"{where} must be YAML or JSON: {_FORM}")
    for env in sorted(set(envs) - listed.keys()):
        raise ConfigError(f"{where} has no line for {env}: {_FORM} ({unknown('env', env, listed)})")
    return {env: _ends(listed[env], f"{where} has {env}: {listed[env]}") for env in envs}


def _ends(given: Any, cause: str) -> tuple[float, float]:
    try:
        low, high = map(float, given if isinstance(given, list) else ())
    except (TypeError, ValueError):
        raise ConfigError(f"{cause}, which is not two numbers: {_FORM}") from None
    if not -math.inf < low < high < math.inf:
        raise ConfigError(f"{cause}: both must be finite, and the lower comes first")
    return low, high
