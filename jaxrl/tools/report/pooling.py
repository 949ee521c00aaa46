"""Pools the members of all folders by their settings, names each combination by what sets it apart, and ranks them."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from jaxrl.config import sources
from jaxrl.config.merging import PINNED_BY
from jaxrl.config.sweeps import label
from jaxrl.scores import ranking
from jaxrl.scores.ranking import grouped
from jaxrl.tools.report.reading import LoggedMember
from jaxrl.tools.report.references import References

UNSET = "(not set)"
_INCIDENTAL = ("seed", "num_seeds", "num_devices", "eval_episodes", "eval_every", "checkpoint_every", "log", "debug")
"""These settings do not change what is learned, so members that differ only in them are pooled."""


@dataclasses.dataclass(eq=False)
class Combination:
    """One value for each setting, and the members that trained with those values: one for each seed."""

    number: int
    values: sources.Flat
    members: list[LoggedMember]
    overrides: sources.Flat = dataclasses.field(default_factory=dict)  # Enough of `values` to tell it from the others.

    @property
    def scores(self) -> list[float]:
        return [member.score for member in self.members if member.score is not None]

    @property
    def name(self) -> str:
        shown = {key: value for key, value in self.overrides.items() if key != "env"}
        return label(shown or {"algo": self.values["algo"]})


def pool(members: Sequence[LoggedMember]) -> list[Combination]:
    """Returns the combinations. Two members of one with the same seed are repeats, so only the further one counts."""
    _add_implied(members)
    combinations: list[Combination] = []
    for alike in grouped(members, _learning):
        seeds = grouped(alike, lambda member: member.seed)
        kept = [max(same, key=lambda one: (one.score is not None, one.steps, one.status != "ok")) for same in seeds]
        combinations.append(Combination(len(combinations), _learning(alike[0]), kept))
    _name(combinations)
    return combinations


def rankings(combinations: Sequence[Combination], references: References | None = None) -> list[dict[str, Any]]:
    """Returns what `ranking.rankings` does, with the `combination` added to each row of a task's ranking.

    The ranking over all tasks is left out unless each has the same settings and seeds, or easy tasks would decide it.
    """
    members = [
        {"seed": member.seed, "overrides": one.overrides, "eval_return": member.score, "status": member.status}
        | {"eval_nonfinite": member.nonfinite, "env": one.values["env"]}
        for one in combinations
        for member in one.members
    ]
    found, named = ranking.rankings(members, references), {_key(one.overrides): one for one in combinations}
    tasks, entrants = [one for one in found if one["task"] is not None], set()
    for task in tasks:
        entered = set()
        for row in task["settings"]:
            row["combination"] = named[_key(task["task"] | row["overrides"])]
            entered |= {(_key(row["overrides"]), member.seed) for member in row["combination"].members}
        entrants.add(frozenset(entered))
    return found if len(entrants) == 1 else tasks


def differing(combinations: Sequence[Combination]) -> list[str]:
    keys = dict.fromkeys(key for combination in combinations for key in combination.values)
    return [key for key in keys if len({_key(one.values.get(key, UNSET)) for one in combinations}) > 1]


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _learning(member: LoggedMember) -> sources.Flat:
    return {key: value for key, value in member.values.items() if key.partition(".")[0] not in _INCIDENTAL}


def _name(combinations: Sequence[Combination]) -> None:
    """Sets each one's `overrides` to the settings that differ, less those that follow from its algorithm and preset."""
    everywhere = set(differing(combinations)) & set(PINNED_BY)
    named: dict[Combination, set[str]] = {}
    for env in grouped(combinations, lambda combination: combination.values["env"]):
        task = {key for key in differing(env) if key.startswith("env.")}
        for family in grouped(env, lambda combination: [combination.values.get(key) for key in PINNED_BY]):
            named |= dict.fromkeys(family, everywhere | task | set(differing(family)))
    for combination, keys in named.items():
        order = sorted(keys, key=lambda key: (not key.startswith("env"), key not in PINNED_BY, key))
        combination.overrides = {key: combination.values.get(key, UNSET) for key in order}


def _add_implied(members: Sequence[LoggedMember]) -> None:
    """Gives each member its implied value for every setting that another member of the same algorithm has."""
    for alike in grouped(members, lambda member: member.values["algo"]):
        keys = {key for member in alike for key in member.values if key.startswith("algo.")}
        for member in alike:
            member.values |= {key: member.implied[key] for key in keys & member.implied.keys() - member.values.keys()}
