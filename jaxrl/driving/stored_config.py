"""A plan as a config.yaml that repeats it, and what a resume may change in that."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config import options, sources, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.request import PINNED, PINNED_BY, Request
from jaxrl.driving.plan import Plan
from jaxrl.networks.actor_critic import OPTIONS
from jaxrl.runs.folder import RunFolder, config_text

_FIXED = (
    *("env", "algo", "preset", "seed", "num_seeds", "num_envs", "algo.rollout_steps"),
    *("algo.hidden", *(f"algo.{name}" for name in OPTIONS)),
)
"""With any swept setting, these say which members there are and what their steps and weights mean."""


def document(plan: Plan) -> dict[str, Any]:
    """Every setting, resolved. Where a sweep's envs, algos or presets resolve one differently, each has it pinned."""
    request = plan.request
    swept = {key: list(value.values) for key, value in request.values.items() if isinstance(value, sweeps.Sweep)}
    resolved: dict[str, sources.Flat] = {}
    for population in plan.populations:
        flat = sources.flatten(population.config())
        names = {key: flat[key] for key in PINNED_BY if key in swept}
        resolved.setdefault(repr(names), names | {key: value for key, value in flat.items() if key not in swept})
    first, *others = resolved.values()
    common = {
        key: value
        for key, value in first.items()
        if key not in swept and all(key in other and repr(other[key]) == repr(value) for other in others)
    }
    if request.get("init_from"):
        common |= {key: request.values[key] for key in ("member", "checkpoint") if key in request.values}
        common["init_from"] = str(RunFolder(request.get("init_from")).path.resolve())
    pinned = [{key: value for key, value in one.items() if key not in common} for one in resolved.values()]
    named = {f"{key}.name" if key in ("env", "algo") else key: value for key, value in common.items()}
    return options.nested(named) | ({"sweep": swept} if swept else {}) | ({PINNED: pinned} if others else {})


def check_names(stored: Request, wanted: Request, folder: RunFolder) -> None:
    """Refuses another env or algorithm, before their settings are mistaken for the stored ones'."""
    for key in ("env", "algo"):
        if stored.values.get(key) != wanted.values.get(key):
            raise _refusal(key, stored.values.get(key), wanted.values.get(key), folder)


def changes(plan: Plan, folder: RunFolder) -> dict[str, tuple[Any, Any]]:
    """The settings that differ from the folder's, each as it was and is. Raises ConfigError for a fixed one."""
    before = _settings(sources.from_file(folder.path / "config.yaml"))
    now = _settings(sources.from_yaml(config_text(document(plan)).encode()))
    changed = {key: (before.get(key), now.get(key)) for key in before | now if before.get(key) != now.get(key)}
    # A setting that the folder lacks, and that is not given now, came with a later release.
    changed = {key: pair for key, pair in changed.items() if key in before or key in plan.request.values}
    for key, pair in changed.items():
        if (key in _FIXED and key in before) or any(isinstance(value, sweeps.Sweep) for value in pair):
            raise _refusal(key, *pair, folder)
    return changed


def describe(key: str, before: Any, now: Any) -> str:
    def typed(value: Any) -> str:
        return ",".join(dict.fromkeys(sweeps.label({"": one})[1:] for one in sweeps.each(value)))

    return f"{key}={typed(now)} in place of {typed(before)}"


def _settings(flat: Mapping[str, Any]) -> sources.Flat:
    """A pinned setting becomes a tuple of its values."""
    values = sweeps.marked(flat)
    pinned = values.pop(PINNED, [])
    keys = dict.fromkeys(key for one in pinned for key in one if key not in values)
    return values | {key: tuple(one.get(key) for one in pinned) for key in keys}


def _refusal(key: str, before: Any, now: Any, folder: RunFolder) -> ConfigError:
    return ConfigError(
        f"cannot resume {folder} with {describe(key, before, now)}: that is another run. Leave it as it was, or start"
        " a new run, from these weights with init_from=DIR if they fit"
    )
