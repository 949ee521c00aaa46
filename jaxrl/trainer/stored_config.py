"""Turns a plan into the config.yaml that repeats it, and decides what a resume may change in that file."""

import warnings
from collections.abc import Mapping
from typing import Any

from jaxrl.algorithms.schedules.schedule import Schedule
from jaxrl.config import expressions, options, sources, spelling, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.merging import PINNED_BY
from jaxrl.config.parsing import PINNED
from jaxrl.config.registry import UNSTORED
from jaxrl.config.request import Request
from jaxrl.config.sweeps import LISTED
from jaxrl.envs.wrappers import wrapping
from jaxrl.networks.actor_critic import OPTIONS
from jaxrl.storage.folder import RunFolder, config_text
from jaxrl.trainer import placement
from jaxrl.trainer.plan import Plan
from jaxrl.upgrades.settings import may_describe

_FIXED = (
    *("env", "algo", "preset", "seed", "num_seeds", "num_envs", "stagger", "algo.rollout_steps"),
    *("algo.hidden", "algo.symmetry", "algo.zero_first_values", *(f"algo.{name}" for name in OPTIONS)),
)
"""A resume cannot change these or a swept setting: they say which members there are, and what their weights mean."""


def document(plan: Plan) -> dict[str, Any]:
    """Returns every setting, resolved. One that differs between a sweep's envs, algos or presets is pinned for each."""
    request = plan.request
    swept = _swept(plan)
    resolved: dict[str, sources.Flat] = {}
    varying: set[str] = set()
    # A schedule turns algo.anneal_lr off only for itself, so in a sweep of both a plain rate's settings are stored.
    for population in sorted(plan.populations, key=lambda one: isinstance(one.algo.lr, Schedule)):
        flat = sources.flatten(population.config())
        own = population.members[0].overrides
        names = {key: flat[key] for key in PINNED_BY if key in own}
        # A setting that one entry of a list has may still be needed by another.
        pinned_so_far = resolved.setdefault(repr(names), names)
        flat = {key: value for key, value in flat.items() if key not in (*own, *swept)}
        # What an env works out from a swept setting has no one value, and is worked out again.
        varying |= {
            key for key in flat if key.startswith("env.") and repr(pinned_so_far.get(key, flat[key])) != repr(flat[key])
        }
        pinned_so_far |= {key: value for key, value in flat.items() if key not in pinned_so_far}
    resolved = {names: {key: one[key] for key in one if key not in varying} for names, one in resolved.items()}
    first, *others = resolved.values()
    naming = [key for key in PINNED_BY if key in plan.members[0].overrides]
    common = {
        key: value
        for key, value in first.items()
        if key not in {*swept, *naming} and all(key in other and repr(other[key]) == repr(value) for other in others)
    }
    if request.get("init_from"):
        common |= {key: request.values[key] for key in ("member", "checkpoint") if key in request.values}
        common["init_from"] = str(RunFolder(request.get("init_from")).path.resolve())
    pinned = [{key: value for key, value in one.items() if key not in common} for one in resolved.values()]
    named = {f"{key}.name" if key in ("env", "algo") else key: value for key, value in common.items()}
    auto = {"auto": {"settings": sorted(plan.automatic), "machine": placement.machine()}}
    optional = {"wrappers": _wrappers(plan), "sweep": swept, PINNED: pinned if others else None}
    return options.nested(named) | auto | {key: value for key, value in optional.items() if value}


def check_storable(plan: Plan) -> None:
    """Warns of each setting that the folder cannot hold, and refuses a config.yaml that could not be read again."""
    for population in plan.populations:
        population.setup()  # What is wrong with an env is no fault of the file's.
    try:
        values = _settings(sources.from_yaml(config_text(document(plan)).encode()))
    except ConfigError as error:
        raise ConfigError(f"this run's config.yaml could not be read again: {error}") from None
    lost = []
    listed = [item for entry in sweeps.entries(values) for item in entry.items()]
    for key, value in [*values.items(), *listed]:
        texts = value if isinstance(value, tuple) else sweeps.each(value)
        is_path = key in ("env", "algo", "algo.lr", "algo.network", "algo.critic", "algo.optimizer")
        if any(expressions.is_unstored(text) or (is_path and not expressions.is_whole(str(text))) for text in texts):
            lost.append(key)
    if lost:
        warnings.warn(
            f"the run folder cannot store {', '.join(dict.fromkeys(lost))}, so what opens it must be given that again:"
            " from Python, as in jaxrl.evaluate(DIR, env) or Trainer(env, algo, resume=DIR). Functions and classes are"
            f" stored if they are at the top level of a module, and arrays up to {spelling.MAX_ARRAY_BYTES:,} bytes",
            stacklevel=5,
        )


def check_names(stored: Request, wanted: Request, folder: RunFolder) -> None:
    """Refuses another env or algorithm, before their settings are mistaken for the stored ones'."""
    for key in ("env", "algo"):
        if key in sweeps.listed_keys(stored.values):  # `changes` compares the lists.
            continue
        if not agree(key, stored.values.get(key), wanted.values.get(key), stored.format):
            raise _refusal(key, stored.values.get(key), wanted.values.get(key), folder)


def changes(plan: Plan, folder: RunFolder) -> dict[str, tuple[Any, Any]]:
    """Returns each setting that differs from the folder's as (before, now), and refuses one that cannot change."""
    stored = sources.read(folder.path / "config.yaml")
    now = _settings(sources.from_yaml(config_text(document(plan)).encode()))
    implied = {key: spelling.as_text(value) for key, value in stored.implied.items() if key in now}
    before, wrappers = implied | _settings(stored.values), {*stored.wrappers, *_wrappers(plan)}
    # A setting that the folder lacks and that is not given now, such as a new field of a user's class, changes nothing.
    pairs = {
        key: (before.get(key), now.get(key)) for key in before | now if key in before or key in plan.request.values
    }
    changed = {key: pair for key, pair in pairs.items() if not agree(key, *pair, stored.format)}
    for key, pair in changed.items():
        if key in wrappers:  # These are stored only where they are not 1.
            raise _refusal(key, pair[0] or 1, pair[1] or 1, folder)
        if key == "target_return" and len(plan.members) > 1:  # Its members have stopped at different steps.
            raise _refusal(key, pair[0] or "none", pair[1] or "none", folder)
        if (key in _FIXED and key in before) or any(isinstance(value, sweeps.Sweep) for value in pair):
            raise _refusal(key, *pair, folder)
    return changed


def agree(key: str, before: Any, now: Any, format_: int) -> bool:
    """Returns whether a value that was stored in this format means what the present one does."""
    if isinstance(before, sweeps.Sweep) and isinstance(now, sweeps.Sweep) and len(before.values) == len(now.values):
        return all(agree(key, old, new, format_) for old, new in zip(before.values, now.values, strict=True))
    if key in ("env", "algo", "algo.optimizer") and isinstance(before, str) and isinstance(now, str):
        before, now = before.removesuffix(UNSTORED), now.removesuffix(UNSTORED)
    return bool(before == now) or may_describe(before, now, format_)


def describe(key: str, before: Any, now: Any) -> str:
    def typed(value: Any) -> str:
        return ",".join(dict.fromkeys(map(sweeps.typed, sweeps.each(value))))

    if key == LISTED:
        return "another list under `sweep`"
    return f"{key}={typed(now)} in place of {typed(before)}"


def _wrappers(plan: Plan) -> list[str]:
    """Returns the keys of the settings for which we wrap an env. An env's own setting may have the same name."""
    return sorted({f"env.{name}" for one in plan.populations for name in wrapping.taken_apart(one.unplaced_env)[1]})


def _swept(plan: Plan) -> dict[str, list[Any]]:
    """Returns the values of each swept setting, as plain data."""
    firsts = [population.members[0] for population in plan.populations]

    def plain(key: str, value: Any) -> Any:
        if key == LISTED:
            return {name: plain(name, one) for name, one in value.items()}
        member = next((member for member in firsts if key in member.overrides), firsts[0])
        return spelling.swept(member.as_stored(key, value), declared=plan.combinations.declares(key))

    swept = {key: value.values for key, value in plan.request.values.items() if isinstance(value, sweeps.Sweep)}
    return {key: [plain(key, value) for value in values] for key, values in swept.items()}


def _settings(flat: Mapping[str, Any]) -> sources.Flat:
    """Returns the settings of a config.yaml for comparing, with each pinned one as a tuple of its values."""
    values = sweeps.marked(flat)
    pinned = values.pop(PINNED, [])
    keys = dict.fromkeys(key for one in pinned for key in one if key not in values)
    return values | {key: tuple(one.get(key) for one in pinned) for key in keys}


def _refusal(key: str, before: Any, now: Any, folder: RunFolder) -> ConfigError:
    return ConfigError(
        f"cannot resume {folder} with {describe(key, before, now)}: that is another run. Leave it as it was, or start"
        " a new run, from these weights with init_from=DIR if they fit"
    )
