"""Reads the presets, which are the YAML files in presets/ that give each algorithm its values for each env.

A preset's file has sections for each algorithm, and those that match apply in order. A section's name is a list of
patterns. They are matched against the env's name, against the short name of the same task (`hopper` for
`gymnasium/Hopper-v5` and `brax/hopper`), and against `NAME-cpu`, or on a GPU or TPU `NAME-accelerator`. There, `fast`
is `isaaclab` for the pairs that have that. An env that only "*" matches also matches `unlisted-cpu`, unless the
user brings an optimiser, which its preconditioning would change. The sections of `fast` for Playground's tasks have a
file of their own.
"""

import copy
import fnmatch
import functools
from collections.abc import Iterable
from importlib import resources
from typing import Any

import yaml

from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ALGORITHMS, ENVS, Registry, split_adapter
from jaxrl.config.sources import Flat, flatten


def read(preset: str, algo: str, env: str, platform: str, own_optimizer: bool = False) -> Flat:
    values = _matching(preset, algo, env, platform, unlisted=not own_optimizer)
    if preset in ("parity", "isaaclab") and not values:
        cells = "; ".join(f"{name} on {', '.join(_envs_of(sections))}" for name, sections in _file(preset).items())
        other = "sb3" if preset == "parity" else "fast"
        raise ConfigError(f"preset={preset} has no {algo} on {env}: use preset={other}, or one of its cells ({cells})")
    adapter, task = split_adapter(env)
    if preset == "fast" and adapter == "playground":
        return values | _matching("playground", algo, task, platform)
    if preset == "fast" and platform != "cpu":
        return _matching("isaaclab", algo, env, platform) or values
    if preset in ("sb3", "parity"):  # The sections under `any` are for every algorithm, a user's too.
        return _matching("sb3", "any", env, platform) | _matching("sb3", algo, env, platform) | values
    return values


def family_of(cls: Any, registry: Registry = ALGORITHMS) -> str | None:
    """Returns the name of the nearest of our algorithms or envs among a class and its bases, whose presets it gets."""
    names = {entry.path: name for name, entry in registry.entries.items()}
    ancestors = (f"{parent.__module__}:{parent.__qualname__}" for parent in getattr(cls, "__mro__", ()))
    return next((names[path] for path in ancestors if path in names), None)


def _matching(preset: str, algo: str, env: str, platform: str, unlisted: bool = True) -> Flat:
    adapter, rest = split_adapter(env)
    task = next(
        (short for short, entry in ENVS.entries.items() if adapter and rest in (short, entry.gymnasium_id)), env
    )
    kind = "cpu" if platform == "cpu" or adapter == "gymnasium" else "accelerator"
    sections = _sections(preset, algo, [env, task, f"{task}-{kind}"])
    if unlisted and list(sections) == ["*"]:
        sections |= _sections(preset, algo, [f"unlisted-{kind}"])
    return {key: value for section in sections.values() for key, value in flatten(section).items()}


def _sections(preset: str, algo: str, names: list[str]) -> dict[str, Any]:
    return {
        patterns: copy.deepcopy(section)
        for patterns, section in _file(preset).get(algo, {}).items()
        if any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns.split(", "))
    }


def _envs_of(sections: Iterable[str]) -> dict[str, None]:
    return dict.fromkeys(", ".join(sections).split(", "))


@functools.cache
def _file(preset: str) -> Any:
    """Parses each file once, so the result must be copied before it is handed out."""
    text = resources.files("jaxrl.config").joinpath("presets", f"{preset}.yaml").read_bytes()
    return yaml.load(text, yaml.BaseLoader)
