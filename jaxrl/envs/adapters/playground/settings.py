"""Turns `env.KEY` settings into the config of one of Playground's tasks."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import Rule, Setting
from jaxrl.envs.adapters.playground.library import Entry

RANDOMIZE = "randomize"
"""The one setting that is ours: whether each episode gets the task's domain randomisation."""

_OF_WARP = ("impl", "naconmax", "naccdmax", "njmax", "nconmax")
_RULES = {
    **dict.fromkeys(("ctrl_dt", "sim_dt"), Rule(above=0)),
    **dict.fromkeys(("episode_length", "action_repeat", "history_len", "action_history_length"), Rule(minimum=1)),
}


class Config(ConfigDict):
    """A task's config, which records the keys that are read."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__()
        object.__setattr__(self, "_read", set())
        for key, value in values.items():
            self[key] = Config(value) if isinstance(value, dict) else value

    def __getitem__(self, key: str) -> Any:
        vars(self)["_read"].add(key)
        return super().__getitem__(key)

    def was_read(self, key: str) -> bool:
        first, _, rest = key.partition(".")
        return first in vars(self)["_read"] and (not rest or super().__getitem__(first).was_read(rest))


def flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Joins nested keys with dots."""
    found: dict[str, Any] = {}
    for key, value in values.items():
        found |= flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return found


def defaults(entry: Entry) -> dict[str, Any]:
    return flat(entry.default_config().to_dict()) | {RANDOMIZE: entry.randomize is not None}


def usable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the keys that are for MuJoCo Warp's physics and its renderer."""
    return {key: value for key, value in values.items() if key not in _OF_WARP and not key.startswith("vision")}


def parsed(all_defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the `given` values against the task's defaults, and gives each its default's type. Both are flat."""
    known, values = usable(all_defaults), {}
    for key, value in given.items():
        if key in _OF_WARP:
            raise ConfigError(f"env.{key} is for Playground's own physics: remove it, and choose ours with physics=")
        if key in all_defaults and key not in known:
            if (key, value) == ("vision", False):
                continue
            raise ConfigError(f"env.{key} is for MuJoCo Warp's batch renderer, which our physics lacks: remove it")
        if inside := [name for name in known if name.startswith(f"{key}.")]:
            raise ConfigError(f"env.{key} is a group of settings: set one of them, such as env.{inside[0]}")
        if key not in known:
            raise unknown("setting", f"env.{key}", [f"env.{name}" for name in known])
        values[key] = _like(key, known[key], value)
    control, physics = ((known | values)[key] for key in ("ctrl_dt", "sim_dt"))
    if values.keys() & {"ctrl_dt", "sim_dt"} and abs(max(round(control / physics), 1) * physics / control - 1) > 1e-6:
        raise ConfigError(f"env.ctrl_dt={control:g} must be a whole multiple of env.sim_dt={physics:g}: change one")
    return values


def _like(key: str, default: Any, value: Any) -> Any:
    if not isinstance(default, list | tuple):
        # A weight whose default is written as 0 or 1 takes fractions all the same.
        kind = float if type(default) is int and "scales." in key else type(default)
        return Setting(kind, rule=_RULES.get(key, Rule())).parse(f"env.{key}", value)
    if key == "gaits":  # The tasks read only the length of this list.
        if not isinstance(value, list | tuple) or not value or list(value) != default[: len(value)]:
            raise ConfigError(f"env.gaits must be the first few of [{','.join(default)}], not {value!r}")
        return list(value)
    if not isinstance(value, list | tuple) or len(value) != len(default):
        example = str(list(default)).replace(" ", "")
        raise ConfigError(f"env.{key} must be a list of {len(default)} such as {example}, not {value!r}")
    if any(isinstance(item, float) for item in default):
        default = [0.0] * len(default)
    return [_like(key, usual, item) for usual, item in zip(default, value, strict=True)]
