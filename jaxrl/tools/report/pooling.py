"""Pools the members of all folders into settings, names each by what sets it apart, and ranks them."""

import collections
import dataclasses
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from jaxrl.config import sources
from jaxrl.config.fields import literal, settings_of
from jaxrl.config.registry import ALGORITHMS
from jaxrl.config.request import PINNED_BY
from jaxrl.config.sweeps import label
from jaxrl.storage import ranking
from jaxrl.tools.report.reading import LoggedMember

T = TypeVar("T")

UNSET = "(not set)"
_INCIDENTAL = ("seed", "num_seeds", "num_devices", "eval_episodes", "eval_every", "checkpoint_every", "log", "debug")
"""These leave what is learned alone, so they do not set members apart."""


@dataclasses.dataclass(eq=False)
class Combination:
    number: int
    values: sources.Flat
    members: list[LoggedMember]
    """One for each seed."""
    overrides: sources.Flat = dataclasses.field(default_factory=dict)
    """Enough of `values` to tell it from the others."""

    @property
    def name(self) -> str:
        """Among the settings of its env."""
        shown = {key: value for key, value in self.overrides.items() if key != "env"}
        return label(shown or {"algo": self.values["algo"]})


def pool(members: Sequence[LoggedMember]) -> list[Combination]:
    """A seed that a setting has twice is the same run, so only the one that got furthest counts."""
    _fill_in_later_settings(members)
    settings: list[Combination] = []
    for alike in by(members, _learning):
        seeds = by(alike, lambda member: member.seed)
        kept = [max(same, key=lambda one: (one.score is not None, one.steps, one.diverged)) for same in seeds]
        settings.append(Combination(len(settings), _learning(alike[0]), kept))
    _name(settings)
    return settings


def rankings(settings: Sequence[Combination]) -> list[dict[str, Any]]:
    """Those of `ranking.rankings`, with the `setting` in each row of a task's.

    The one over all tasks is left out unless each task has the same settings and seeds: easy tasks would decide it.
    """
    found = ranking.rankings(
        [
            {
                "seed": member.seed,
                "overrides": setting.overrides,
                "eval_return": member.score,
                "status": "diverged" if member.diverged else "ok",
            }
            for setting in settings
            for member in setting.members
        ]
    )
    tasks, named = [one for one in found if one["task"] is not None], {_key(one.overrides): one for one in settings}
    entrants = set()
    for task in tasks:
        for row in task["settings"]:
            row["setting"] = named[_key(task["task"] | row["overrides"])]
        rows = task["settings"]
        entrants.add(frozenset((_key(row["overrides"]), one.seed) for row in rows for one in row["setting"].members))
    return found if len(entrants) == 1 else tasks


def differing(settings: Sequence[Combination]) -> list[str]:
    keys = dict.fromkeys(key for setting in settings for key in setting.values)
    return [key for key in keys if len({_key(setting.values.get(key, UNSET)) for setting in settings}) > 1]


def by(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    found = collections.defaultdict(list)
    for item in items:
        found[_key(key(item))].append(item)
    return list(found.values())


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _learning(member: LoggedMember) -> sources.Flat:
    return {key: value for key, value in member.values.items() if key.partition(".")[0] not in _INCIDENTAL}


def _name(settings: Sequence[Combination]) -> None:
    """What follows from the env, the algorithm and the preset is left out, but an env's own settings make its task."""
    everywhere = set(differing(settings)) & set(PINNED_BY)
    named: dict[Combination, set[str]] = {}
    for env in by(settings, lambda setting: setting.values["env"]):
        task = {key for key in differing(env) if key.startswith("env.")}
        for family in by(env, lambda setting: [setting.values.get(key) for key in PINNED_BY]):
            named |= dict.fromkeys(family, everywhere | task | set(differing(family)))
    for setting, keys in named.items():
        order = sorted(keys, key=lambda key: (not key.startswith("env"), key not in PINNED_BY, key))
        setting.overrides = {key: setting.values.get(key, UNSET) for key in order}


def _fill_in_later_settings(members: Sequence[LoggedMember]) -> None:
    """A run that lacks a setting of its algorithm is older than the setting, and did what the default does.

    Only this imports JAX. A user's algorithm is never imported, so it takes the default of ours that newer runs have.
    """
    for alike in by(members, lambda member: member.values["algo"]):
        algo, counts = alike[0].values["algo"], collections.Counter(key for one in alike for key in one.values)
        for key in [key for key, count in counts.items() if key.startswith("algo.") and count < len(alike)]:
            ours, name = algo in ALGORITHMS.entries, key.removeprefix("algo.")
            tables = [settings_of(ALGORITHMS.load(one)) for one in ([algo] if ours else ALGORITHMS.entries)]
            defaults = [literal(json.loads(_key(table[name].default))) for table in tables if name in table]
            given = [member.values[key] for member in alike if key in member.values]
            for default in [default for default in defaults if ours or default in given][:1]:
                for member in alike:
                    member.values.setdefault(key, default)
