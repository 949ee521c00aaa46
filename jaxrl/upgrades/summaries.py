"""Upgrades the summary.json of a run and of a search, and stands in for the members.json that format 2 lacks."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config import sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ENVS, split_adapter
from jaxrl.upgrades import import_paths


def of_run(summary: dict[str, Any], format_: int) -> dict[str, Any]:
    """Returns a run's summary with today's fields. One that the run did not record is None."""
    if format_ >= 5:
        return summary
    summary = import_paths.upgraded(summary)
    if format_ == 1:
        summary = {"num_devices": 1, "populations": [summary | {"members": [0]}]} | summary
    return {"findings": None, "redone_steps": None} | summary


def of_search(summary: dict[str, Any], format_: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a search's summary with today's fields. `settings` are those in its search.yaml."""
    if format_ >= 5:
        return summary
    added: dict[str, Any] = {"fixed": {}}
    if summary.get("verdict"):  # Up to format 3, a verdict was always that of the latest launch.
        launch = {**settings, "budget_seconds": summary.get("budget_seconds")}
        added["tested_with"] = {key: launch.get(key) for key in ("budget_seconds", "objective", "num_seeds")}
    return added | import_paths.upgraded(summary)


def members(config: Mapping[str, Any], run: str) -> list[dict[str, Any]]:
    """Lists the members of a sweep of format 2 in the trainer's order, in which untraced settings change slowest."""
    sweeps.check_size(sweeps.count(config))
    seed, envs = config["seed"], sweeps.each(config["env"])
    seeds = seed.values if isinstance(seed, sweeps.Sweep) else range(seed, seed + config.get("num_seeds", 1))
    floats = {key for key, value in config.items() if all(isinstance(one, float) for one in sweeps.each(value))}

    def ordered(trace_env: bool) -> list[dict[str, Any]]:
        traced = {key for key in floats if trace_env or not key.startswith("env.")}
        alike: dict[str, list[dict[str, Any]]] = {}
        for overrides in sweeps.combinations(config):
            alike.setdefault(repr([overrides[key] for key in overrides if key not in traced]), []).append(overrides)
        return [{"seed": seed, "overrides": one} for chosen in alike.values() for one in chosen for seed in seeds]

    # Only its code could tell whether the float settings of a user's env are traced.
    found = ordered(all(env in ENVS.entries for env in envs))
    if not any(split_adapter(env)[0] for env in envs) and found != ordered(True):
        raise ConfigError(
            f"{run} has no summary.json yet, and only that says which member of this sweep has which setting:"
            " wait for the run to end, or stop it with Ctrl-C"
        )
    return found
