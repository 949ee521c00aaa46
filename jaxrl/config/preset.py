"""Reads the presets.

A preset's file has sections for each algorithm, and those that match apply in order. A section's name is a list of
patterns. They are matched against the env's name, against the short name of the same task (`hopper` for
`gymnasium/Hopper-v5` and `brax/hopper`), and on a GPU or TPU against `NAME-accelerator`.
"""

import fnmatch
from importlib import resources

import yaml

from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ENVS, split_adapter
from jaxrl.config.sources import Flat, flatten


def read(preset: str, algo: str, env: str, platform: str) -> Flat:
    text = resources.files("jaxrl.config").joinpath("presets", f"{preset}.yaml").read_bytes()
    by_algo = yaml.load(text, yaml.BaseLoader)
    adapter, rest = split_adapter(env)
    task = next(
        (short for short, entry in ENVS.entries.items() if adapter and rest in (short, entry.gymnasium_id)), env
    )
    names = [env, task] if platform == "cpu" or adapter == "gymnasium" else [env, task, f"{task}-accelerator"]
    sections = [
        section
        for patterns, section in by_algo.get(algo, {}).items()
        if any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns.split(", "))
    ]
    if preset == "parity" and not sections:
        cells = "; ".join(f"{name} on {', '.join(envs)}" for name, envs in by_algo.items())
        raise ConfigError(f"preset=parity has no {algo} on {env}: use preset=sb3, or one of its cells ({cells})")
    base = read("sb3", algo, env, platform) if preset == "parity" else {}
    return base | {key: value for section in sections for key, value in flatten(section).items()}
