"""Reads settings that have several values, and lists the combinations of those values."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxrl.config.errors import ConfigError

MAX_MEMBERS = 10_000
SYNONYMS = {"env.name": "env", "algo.name": "algo"}
LISTED = "listed"
"""A sweep that is given as a list is kept under this key, as a `Sweep` whose values are dictionaries of settings."""
_SWEPT_RUN_KEYS = ("env", "algo", "preset", "seed", "total_steps", "num_envs", "physics")


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Stands in place of a setting's value when the setting has several to be tried."""

    values: tuple[Any, ...]


def of(key: str, values: Any) -> Sweep:
    """Reads a sweep from text with commas, a list or an array."""
    if key != LISTED:
        check_key(key)
    if isinstance(values, str):
        values = split(values)
        if "" in values:
            raise ConfigError(f"{key} has an empty value: put commas only between values, and no spaces")
    elif hasattr(values, "__array__") and values.ndim == 1:
        # By way of text, a float32 0.001 stays 0.001.
        values = [float(str(one)) if one.dtype.kind == "f" else one.item() for one in values.__array__()]
    elif hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list | tuple | range) or not values:
        raise ConfigError(f"a sweep of {key} takes a list of values, not {values!r}")
    check_size(len(values))
    return Sweep(tuple(values))


def check_key(key: str) -> None:
    if key not in _SWEPT_RUN_KEYS and not key.startswith(("env.", "algo.")):
        raise ConfigError(f"{key} cannot be swept: only env.KEY, algo.KEY, {', '.join(_SWEPT_RUN_KEYS)} can")


def distinct(key: str, values: Iterable[Any]) -> Sweep:
    """Returns the values as a sweep. A repeat is refused, because its members would pass for more evidence."""
    seen: dict[str, Any] = {}
    for value in values:
        if repr(value) in seen:
            fix = "remove one, or for one value write a list in brackets" if isinstance(value, tuple) else "remove one"
            raise ConfigError(f"{label({key: value})} is in the sweep twice: {fix}")
        seen[repr(value)] = value
    return Sweep(tuple(seen.values()))


def split(text: str) -> list[str]:
    """Splits text at the commas that are outside brackets."""
    pieces, depth = [""], 0
    for token in re.split(r"([\[\](){},])", text):
        depth += (token in ("[", "(", "{")) - (token in ("]", ")", "}"))
        if token == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces]


def has_commas(value: Any) -> bool:
    return isinstance(value, str) and len(split(value)) > 1


def marked(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turns each `sweep.KEY` into a `Sweep` at KEY, which replaces a single value there."""
    if isinstance(values.get("sweep"), list | tuple) and values["sweep"]:
        values = {**values, f"sweep.{LISTED}": values["sweep"]}
    elif values.get("sweep") not in ("", None):
        raise not_a_sweep()
    single = {key: value for key, value in values.items() if key.partition(".")[0] != "sweep"}
    swept = {key.removeprefix("sweep."): value for key, value in values.items() if key.startswith("sweep.")}
    swept = {SYNONYMS.get(key, key): value for key, value in swept.items()}
    unswept = {key: value for key, value in single.items() if key not in swept}
    return unswept | {key: of(key, value) for key, value in swept.items()}


def not_a_sweep() -> ConfigError:
    return ConfigError(
        "sweep takes settings, each with a list of values, such as {algo.lr: [1e-4, 3e-4]}, or a list of each member's"
        " settings, such as [{algo.lr: 1e-4, algo.epochs: 8}, {algo.lr: 3e-4}]. Give it in a config file or from Python"
    )


def entries(values: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
    """Returns the entries of a sweep that is a list. Any other run has one entry, which sets nothing."""
    return each(values.get(LISTED, {}))


def listed_keys(values: Mapping[str, Any]) -> set[str]:
    return {key for entry in entries(values) for key in entry}


def check_list_and_grid(values: Mapping[str, Any]) -> None:
    """Refuses a setting that both give."""
    for key in sorted(key for key in listed_keys(values) if isinstance(values.get(key), Sweep)):
        raise ConfigError(f"{key} is swept, and is set in the sweep's list too: remove one")


def candidates(values: Mapping[str, Any], key: str) -> list[Any]:
    """Returns every value that a sweep gives this setting, in a grid or in a list."""
    in_grid = values[key].values if isinstance(values.get(key), Sweep) else ()
    return [*in_grid, *(entry[key] for entry in entries(values) if key in entry)]


def each(value: Any) -> tuple[Any, ...]:
    return value.values if isinstance(value, Sweep) else (value,)


def combinations(values: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields every choice of one value for each setting of the grid but the seed. The last setting changes fastest."""
    swept = {key: one.values for key, one in values.items() if isinstance(one, Sweep) and key not in ("seed", LISTED)}
    return (dict(zip(swept, chosen, strict=True)) for chosen in itertools.product(*swept.values()))


def count(values: Mapping[str, Any]) -> int:
    """Returns how many members these settings ask for."""
    return int(values.get("num_seeds", 1)) * math.prod(len(each(value)) for value in values.values())


def check_size(members: int) -> None:
    if members > MAX_MEMBERS:
        size = f"{members:,}" if members <= 10**18 else "over 1e18"
        raise ConfigError(
            f"this sweep has {size} members (settings times seeds), and the limit is {MAX_MEMBERS:,}:"
            " lower num_seeds, or sweep fewer values"
        )


def label(overrides: Mapping[str, Any]) -> str:
    """Returns settings as they are typed on the command line, such as `algo.hidden=[64,64] seed=1`."""
    return " ".join(f"{key}={typed(value)}" for key, value in overrides.items())


def typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(typed, value))}]"
    if isinstance(value, dict):
        return f"{{{label(value)}}}"
    return str(value).lower() if isinstance(value, bool) else str(value)
