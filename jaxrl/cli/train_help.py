"""The text of `jaxrl train --help`, made from the settings' own declarations."""

from collections.abc import Iterator, Mapping
from typing import Any

from jaxrl.config import preset
from jaxrl.config.fields import settings_of
from jaxrl.config.registry import ADAPTERS, ALGORITHMS, ENVS
from jaxrl.config.settings import RunSettings
from jaxrl.envs.loading import WORKERS

_HEAD = """\
usage: jaxrl train env=NAME [key=value ...] [config=FILE.yaml] [out=DIR]

Later wins: defaults, preset, config file, command line. Counts may be typed 1000000, 1e6 or 1_000_000.
The values shown are those of `env={env}` on a CPU, where an env does not have its own.
"""


def train_help() -> str:
    env, algo = next(iter(ENVS.entries)), next(iter(ALGORITHMS.entries))
    lines = [
        _HEAD.format(env=env),
        _line("env=NAME", ", ".join([*ENVS.entries, *ADAPTERS])),
        _line(f"algo={algo}", ", ".join(ALGORITHMS.entries)),
        _line("config=FILE.yaml", "read settings from a file, such as a run's config.yaml"),
        _line("out=DIR", "the run folder; by default runs/ENV-ALGO-TIME"),
        *_settings("", RunSettings, preset.read("fast", algo, env, "cpu")),
    ]
    for name in ALGORITHMS.entries:
        values = preset.read("fast", name, env, "cpu")
        lines += [f"\nwith algo={name}:", *_settings("algo.", ALGORITHMS.load(name), values)]
    for name in ENVS.entries:
        lines += [f"\nwith env={name}:", *_settings("env.", ENVS.load(name), {})]
    lines += [
        "\nwith an adapter or your own factory:",
        _line("env.KEY=VALUE", "an argument of the env or the factory"),
        _line(f"env.workers={WORKERS.default}", f"for Gymnasium envs: {WORKERS.rule.help}"),
    ]
    return "\n".join(lines)


def _settings(prefix: str, cls: type, values: Mapping[str, Any]) -> Iterator[str]:
    for name, setting in settings_of(cls).items():
        key = prefix + name
        value = setting.parse(key, values.get(key, setting.default))
        typed = str(list(value) if isinstance(value, tuple) else value).lower().replace(" ", "")
        choices = f": {', '.join(setting.rule.choices)}" if setting.rule.choices else ""
        yield _line(f"{key}={typed}", setting.rule.help + choices)


def _line(usage: str, about: str) -> str:
    return f"  {usage:35} {about}"
