"""Makes the text of `jaxrl train --help` from the settings' own declarations."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxrl.config import preset, sources
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import settings_of
from jaxrl.config.registry import ADAPTERS, ALGORITHMS, ENVS, Registry
from jaxrl.config.robots import Robot
from jaxrl.config.settings import LaunchSettings, OriginSettings, PbtSettings, RunSettings, WrapperSettings
from jaxrl.config.sweeps import split, typed
from jaxrl.envs import loading
from jaxrl.envs.adapters import playground
from jaxrl.envs.loading import WORKERS
from jaxrl.trainer import presets

_HEAD = """\
usage: jaxrl train env=NAME [key=value ...] [config=FILE.yaml] [out=DIR]
       jaxrl train resume=DIR [total_steps=NEW_TOTAL]

Values with commas between them make a sweep: algo.lr=1e-4,3e-4. A list in brackets is one value: algo.hidden=[64,64].
Later wins: defaults, preset, config file, command line. Counts may be typed 1000000, 1e6 or 1_000_000.
The values shown are the `fast` preset's for `env={env}` on a CPU. Add env= or algo= to see only those.
"""
_DOES_NOT_LEARN = "With them, {env} does not learn its task in the time that it trains for: see docs/results.md.\n"
_WITHOUT_DEFAULT = {
    **dict.fromkeys(("out", "resume", "init_from", "algo.teacher"), "DIR"),
    **dict.fromkeys(("env.robot", "env.motion"), "FILE"),
    **dict.fromkeys(("member", "num_processes", "process_id"), "N"),
    "coordinator": "HOST:PORT",
    "target_return": "RETURN",
    "pbt.every": "STEPS",
    **dict.fromkeys(("algo.network", "algo.critic", "algo.optimizer"), "MODULE:NAME"),
}


def train_help(arguments: Sequence[str]) -> str:
    """Returns the text. An `env` or `algo` among the arguments narrows it to that one."""
    given = sources.from_arguments(word for word in arguments if "=" in word)
    envs, algos = _chosen(ENVS, given), _chosen(ALGORITHMS, given)
    env, algo = envs[0], algos[0]
    like, robot, remark = _subject(env)
    lines = [
        _HEAD.format(env=env) + remark,
        _line("env=NAME", ", ".join([*ENVS.entries, *ADAPTERS])),
        _line(f"algo={algo}", ", ".join(ALGORITHMS.entries)),
        _line("config=FILE.yaml", "read settings from a file, such as a run's config.yaml"),
        *_settings("", RunSettings, preset.read("fast", algo, like, "cpu", robot)),
        *_settings("pbt.", PbtSettings, {}),
        *_settings("", OriginSettings, {}),
        _line("trust=PACKAGE", "installed packages whose functions a stored run may call, with commas between them"),
        *_settings("", LaunchSettings, {}),
    ]
    for name in filter(ALGORITHMS.entries.__contains__, algos):
        values = preset.read("fast", name, like, "cpu", robot)
        lines += [f"\nwith algo={name}:", *_settings("algo.", ALGORITHMS.load(name), values)]
    for name in filter(ENVS.entries.__contains__, envs):
        lines += [f"\nwith env={name}:", *_settings("env.", ENVS.load(name), {})]
    for name in [name for name in envs if name.startswith("playground/")]:
        defaults = playground.settings_of_task(name.partition("/")[2])
        lines += [f"\nwith env={name}:", *(f"  env.{key}={typed(value)}" for key, value in defaults.items())]
    lines += [
        "\nwith any env that has no setting of its own by that name:",
        *_settings("env.", WrapperSettings, {}),
        "\nwith an adapter or your own factory:",
        _line("env.KEY=VALUE", "an argument of the env or the factory"),
        _line(f"env.workers={WORKERS.default}", f"for Gymnasium envs: {WORKERS.rule.help}"),
    ]
    return "\n".join(lines)


def _subject(env: str) -> tuple[str, Robot | None, str]:
    """Returns the name by which a preset knows the env, its sizes if it is a robot, and a line about its preset."""
    remark = _DOES_NOT_LEARN.format(env=env) if env.removeprefix("playground/") in playground.UNLEARNED else ""
    try:
        return loading.preset_name(env), presets.robot_of(env, loading.make_env(env, {})[0]), remark
    except ConfigError as error:
        remark += f"The preset's values for a robot are left out, since the env cannot be made: {error}\n"
        return env, None, remark


def _chosen(registry: Registry, given: Mapping[str, Any]) -> list[str]:
    return list(map(registry.canonical, split(given[registry.kind])) if registry.kind in given else registry.entries)


def _settings(prefix: str, cls: type, values: Mapping[str, Any]) -> Iterator[str]:
    for name, setting in settings_of(cls).items():
        key = prefix + name
        value = setting.parse(key, values[key]) if key in values else setting.default
        text = _WITHOUT_DEFAULT.get(key) or setting.rule.zero or typed(value).lower()
        choices = f": {', '.join(setting.rule.choices)}" if setting.rule.choices else ""
        yield _line(f"{key}={text}", setting.rule.help + choices)


def _line(usage: str, about: str) -> str:
    return f"  {usage:35} {about}"
