"""Reads the presets, which are the YAML files in presets/ that give each algorithm its values for each env.

A preset's file has sections for each algorithm, and those that match apply in order. A section's name is a list of
patterns, which are matched against:

- the env's name, and the short name of the same task (`hopper` for `gymnasium/Hopper-v5` and `brax/hopper`);
- that name with `-cpu`, or on a GPU or TPU with `-accelerator`;
- `robot`, for a `Robot`. That section also has the values which `robots.sized` gives;
- `unlisted`, with and without those endings, for an env that nothing else matches but "*". If it has discrete
  actions, so does `unlisted-choices`. If it observes a large image, `images` takes the place of all those.

Distillation starts from PPO's values, so that its student suits PPO.
"""

import copy
import fnmatch
import functools
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any

import yaml

from jaxrl.config import robots
from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ALGORITHMS, ENVS, Registry, split_adapter
from jaxrl.config.robots import Robot
from jaxrl.config.sources import Flat, flatten


def read(
    preset: str, algo: str, env: str, platform: str, robot: Robot | None = None, traits: Sequence[str] = ()
) -> Flat:
    if algo == "distill":
        return read(preset, "ppo", env, platform, robot, traits) | _matching(preset, algo, env, platform)
    values = _matching(preset, algo, env, platform, robot, traits)
    if preset in ("parity", "isaaclab") and not values:
        cells = "; ".join(f"{name} on {', '.join(_envs_of(sections))}" for name, sections in _file(preset).items())
        other = "sb3" if preset == "parity" else "fast"
        raise ConfigError(f"preset={preset} has no {algo} on {env}: use preset={other}, or one of its cells ({cells})")
    if preset in ("sb3", "parity"):  # The sections under `any` are for every algorithm, a user's too.
        return _matching("sb3", "any", env, platform) | _matching("sb3", algo, env, platform) | values
    return values


def section(preset: str, algo: str, name: str) -> Flat:
    """Returns the section with exactly this name, or nothing."""
    return flatten(copy.deepcopy(_file(preset).get(algo, {}).get(name, {})))


def family_of(cls: Any, registry: Registry = ALGORITHMS) -> str | None:
    """Returns the name of the nearest of our algorithms or envs among a class and its bases, whose presets it gets."""
    names = {entry.path: name for name, entry in registry.entries.items()}
    ancestors = (f"{parent.__module__}:{parent.__qualname__}" for parent in getattr(cls, "__mro__", ()))
    return next((names[path] for path in ancestors if path in names), None)


def short_name(env: str) -> str:
    """Returns the name of our own version of an adapter's task, and any other name as it is."""
    adapter, rest = split_adapter(env)
    twins = (short for short, entry in ENVS.entries.items() if adapter and rest in (short, entry.gymnasium_id))
    return next(twins, env)


def _matching(
    preset: str, algo: str, env: str, platform: str, robot: Robot | None = None, traits: Sequence[str] = ()
) -> Flat:
    task = short_name(env)
    kind = "cpu" if platform == "cpu" else "accelerator"
    names = _sections(preset, algo, [env, task, f"{task}-{kind}", *(["robot"] if robot else [])])
    if names == ["*"]:
        names = _sections(
            preset,
            algo,
            ["images"] if "images" in traits else ["unlisted", *(f"unlisted-{one}" for one in (kind, *traits))],
        )
    values: Flat = {}
    for name in names:
        values |= section(preset, algo, name) | (robots.sized(robot) if robot and name == "robot" else {})
    return robots.widened(values) if "robot" in names and kind == "accelerator" else values


def _sections(preset: str, algo: str, names: list[str]) -> list[str]:
    return [
        patterns
        for patterns in _file(preset).get(algo, {})
        if any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns.split(", "))
    ]


def _envs_of(sections: Iterable[str]) -> dict[str, None]:
    return dict.fromkeys(", ".join(sections).split(", "))


@functools.cache
def _file(preset: str) -> Any:
    """Parses each file once, so the result must be copied before it is handed out."""
    text = resources.files("jaxrl.config").joinpath("presets", f"{preset}.yaml").read_bytes()
    return yaml.load(text, yaml.BaseLoader)
