"""Keeps an off-policy run from ending within its warm-up of random actions, or before its target network moves."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl import configurable
from jaxrl.algorithms.base import Algorithm
from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.config.settings import RunSettings

_NAME = "learning_starts"
KEY = f"algo.{_NAME}"
TARGET_KEY = "algo.target_interval"


def shortened(request: Request, settings: RunSettings, algo_values: Mapping[str, Any]) -> dict[str, int]:
    """Returns a warm-up of half the run, if that of the default preset would take all of it."""
    is_presets = settings.preset == "fast" and KEY not in request.values
    return (
        {_NAME: settings.total_steps // 2} if is_presets and algo_values.get(_NAME, 0) >= settings.total_steps else {}
    )


def check(members: Sequence[tuple[Algorithm, int]]) -> None:
    """Takes each member's algorithm and env steps, and refuses a run in which none would get to an update."""
    lengths = [(configurable.settings(algo).get(_NAME, 0), steps) for algo, steps in members]
    if all(warm_up >= steps for warm_up, steps in lengths):
        warm_up, steps = lengths[0]
        raise ConfigError(
            f"{KEY}={warm_up} would end this run of {steps:,} steps before its first update: lower it, or raise"
            " total_steps"
        )


def check_target(members: Sequence[tuple[Algorithm, int]]) -> None:
    """Takes what `check` does, and refuses a run in which no member's target network would ever move."""
    lengths = [(configurable.settings(algo).get("target_interval", 0), steps) for algo, steps in members]
    if all(interval > steps for interval, steps in lengths):
        interval, steps = lengths[0]
        raise ConfigError(
            f"{TARGET_KEY}={interval} would never move the target network in this run of {steps:,} steps: lower it, or"
            " raise total_steps"
        )
