"""Declares the settings of a run that belong to no particular env or algorithm."""

import dataclasses
import math
import re
from collections.abc import Collection

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import Rule, Setting, setting

PRESETS = {
    "fast": "the best return per second on this kind of device; may be retuned between releases",
    "sb3": "Stable-Baselines3's defaults; never changes",
    "parity": "the ten published comparisons with Stable-Baselines3; never changes",
    "isaaclab": "Isaac Lab's env counts and PPO settings for its six tasks, which are meant for a GPU",
}
CHECKPOINTS = ("last", "best")
LOGGERS = ("tensorboard", "wandb")
EVALUATION_KEYS = ("eval_episodes", "seed", "device", "physics")
PHYSICS = {
    "simd": "our own dynamics, compiled to vector code; `auto` takes it on a CPU, where it serves the model well",
    "mujoco": "C MuJoCo, called from the compiled step; `auto` takes it for any other model",
    "mjx": "MJX through XLA; `auto` takes it on a TPU, and times it on a GPU",
    "warp": "MuJoCo Warp, for NVIDIA's GPUs (extra `warp`); `auto` times it against the others there",
}
NO_TARGET = math.inf
Trust = str | Collection[str] | None
"""What the argument `trust` takes. `trusted_packages` reads it."""


def _no_target(value: object) -> float | None:
    return NO_TARGET if value == NO_TARGET or str(value).lower() in ("none", "null") else None


@dataclasses.dataclass(frozen=True)
class RunSettings:
    preset: str = setting("fast", "the values to start from", choices=tuple(PRESETS))
    seed: int = setting(0, "fixes every random number in the run; the first of num_seeds", minimum=0)
    num_seeds: int = setting(1, "seeds to train each setting with, side by side", minimum=1, maximum=10**15)
    total_steps: int = setting(
        1_000_000, "env steps to train for, rounded up to whole iterations", minimum=1, maximum=10**15
    )
    num_envs: int = setting(1, "envs stepped side by side", minimum=1, maximum=2**20)
    stagger: bool = setting(False, "cut a MuJoCo task's first episodes short, so that its envs do not all end together")
    device: str = setting("auto", "where to train", choices=("auto", "cpu", "gpu", "tpu"))
    num_devices: int = setting(0, "devices that share the members, or a lone member's envs", minimum=1, zero="auto")
    physics: str = setting("auto", "the back end of a MuJoCo task", choices=("auto", *PHYSICS))
    eval_episodes: int = setting(30, "deterministic episodes that score a policy", minimum=0, maximum=2**20)
    eval_every: int = setting(0, "env steps between evaluations; with 0, only at the end", minimum=0, maximum=10**15)
    target_return: float = setting(NO_TARGET, "stop at the first evaluation that reaches this", or_else=_no_target)
    checkpoint_every: str = setting("5m", "env steps, or a time such as 30s, 5m or 2h; with 0, only at the end")
    log: str = setting("none", "loggers beside metrics.jsonl: tensorboard, wandb, or both with a comma")
    debug: bool = setting(False, "run two small iterations uncompiled, for breakpoints, and stop at the first NaN")


@dataclasses.dataclass(frozen=True)
class PbtSettings:
    """The `pbt.KEY` settings, for population-based training."""

    every: int = setting(0, "env steps between copies of the best members over the worst", minimum=0, maximum=10**15)
    fraction: float = setting(0.25, "the share of the members that is replaced each time", above=0, maximum=0.5)
    factor: float = setting(1.25, "a copy's swept settings are multiplied or divided by this", minimum=1, maximum=100)


@dataclasses.dataclass(frozen=True)
class WrapperSettings:
    """The `env.KEY` settings that every env has. An env that has its own of such a name keeps that instead."""

    frame_stack: int = setting(1, "how many of the latest observations the policy sees at once", minimum=1, maximum=128)
    action_repeat: int = setting(1, "the env's steps that each action is held for", minimum=1, maximum=1000)


@dataclasses.dataclass(frozen=True)
class OriginSettings:
    """The settings that name another run which this one resumes, or takes its first weights from."""

    resume: str = setting("", "a run folder to go on in; `auto` goes on in `out` if that holds a run")
    init_from: str = setting("", "a run folder whose weights and normalisers a new run starts from")
    member: int = setting(-1, "of that run; by default the first seed of its best setting", minimum=0)
    checkpoint: str = setting("last", "of that member", choices=CHECKPOINTS)


@dataclasses.dataclass(frozen=True)
class LaunchSettings:
    """The settings that only the command line acts on. A run does not store them."""

    out: str = setting("", "the run folder; by default runs/ENV-ALGO-TIME")
    coordinator: str = setting("", "for several hosts: HOST:PORT of process 0, or `slurm`")
    num_processes: int = setting(0, "how many processes meet there", minimum=1)
    process_id: int = setting(-1, "which of them this is, from 0", minimum=0)


def logger_names(value: object) -> str:
    """Reads `log`, which is a list or text with commas, and never a sweep."""
    given = value if isinstance(value, list | tuple) else str(value or "").strip("[]").split(",")
    names = {str(name).strip().lower() for name in given} - {"", "none", "null", "false"}
    for name in names - set(LOGGERS):
        raise unknown("logger", name, LOGGERS)
    return ",".join(sorted(names)) or "none"


def trusted_packages(value: object) -> frozenset[str]:
    """Reads `trust`, which is None, a package's name, a collection of names, or names with commas between them."""
    if value is None:
        return frozenset()
    given = value if isinstance(value, list | tuple | set | frozenset) else [value]
    names = [name.strip() for one in given for name in str(one).strip("[]").split(",")]
    if not all(isinstance(one, str) for one in given) or not all(map(str.isidentifier, names)):
        raise ConfigError(
            f"trust takes top-level packages by the names that import them, such as trust=my_envs,torch, not {value!r}"
        )
    return frozenset(names)


def duration(text: str) -> float | None:
    """Returns the seconds in a time such as 30s, 5m or 2h, or None for any other text."""
    time = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(s|m|min|h)", text)
    return float(time[1]) * {"s": 1, "m": 60, "min": 60, "h": 3600}[time[2]] if time else None


def checkpoint_interval(text: str) -> tuple[int, float]:
    """Reads `checkpoint_every` as env steps and seconds, of which at least one is 0."""
    if (seconds := duration(text)) is not None:
        return 0, seconds
    try:
        return Setting(int, 0, Rule(minimum=0, maximum=10**15)).parse("", text), 0
    except ConfigError:
        raise ConfigError(
            f"checkpoint_every must be env steps such as 1e6, or a time such as 30s, 10m or 2h, not {text!r}"
        ) from None
