"""Ranks the combinations of settings in a sweep, by the entries of a summary's `members`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxrl.scores import statistics

T = TypeVar("T")
MemberSummary = Mapping[str, Any]

LEVEL = 0.05


def estimates(members: Sequence[MemberSummary]) -> list[dict[str, Any]]:
    """Returns the IQM and its interval for each combination of settings, over those of its seeds that have a score."""
    return [
        {"overrides": swept_values(seeds[0]), **statistics.estimate([_scores(seeds)])}
        for seeds in grouped(members, swept_values)
    ]


def swept_values(member: MemberSummary) -> dict[str, Any]:
    """Returns the values that a member is ranked under.

    With PBT, they are those that it ended with. Its members are copies of each other and no independent seeds, so each
    is ranked alone, under its number.
    """
    if "schedule" not in member:
        return dict(member["overrides"])
    return {**member["overrides"], **member["settings"], "member": member["schedule"][-1]["member"]}


def rankings(
    members: Sequence[MemberSummary], references: Mapping[str, Sequence[float]] | None = None
) -> list[dict[str, Any]]:
    """Returns a ranking for each task, which is an env with its settings, and one over all tasks if there are several.

    Returns of different tasks are never compared. For the last ranking, each task's are scaled so that its worst member
    has 0 and its best 1. That one is left out unless every task has the same settings, or easy tasks would decide it.
    `references` may have other returns for 0 and 1, by the env's name.
    """
    tasks = grouped(members, _task)
    found = [{"task": _task(task[0]), **_ranking(task)} for task in tasks]
    entrants = {frozenset(json.dumps(_setting(member), sort_keys=True) for member in task) for task in tasks}
    if len(tasks) > 1 and len(found[0]["settings"]) > 1 and len(entrants) == 1:
        found.append(
            {"task": None, **_ranking([member for task in tasks for member in _normalised(task, references or {})])}
        )
    return found


def failures(setting: Mapping[str, Any]) -> dict[str, int]:
    """Returns how many seeds of a ranking's setting failed in each way that some did, by the words for that way."""
    counts = {"diverged": setting["diverged"], "blew up": setting.get("blew_up", 0)}
    return {words: count for words, count in counts.items() if count}


def verdict(ranking: Mapping[str, Any], first: str, second: str) -> str:
    """Says whether a ranking's best setting is really ahead of the next. `first` and `second` are their names."""
    ours, theirs = map(failures, ranking["settings"][:2])
    if sum(ours.values()) != sum(theirs.values()):
        return f"{first} ranks above {second}, because fewer of its seeds {' or '.join(theirs)}."
    if ranking["p_value"] is None:
        return f"{first} cannot be compared with {second}: each needs scores of several seeds."
    p_value = "p < 0.001" if ranking["p_value"] < 0.001 else f"p = {ranking['p_value']:.3f}"
    if ranking["distinguishable"]:
        return f"{first} is distinguishable from {second} ({p_value})."
    return f"{first} is not distinguishable from {second} ({p_value}): more seeds may tell them apart."


def best_member(members: Sequence[MemberSummary]) -> int:
    """Returns the index of the best setting's first seed that did not fail, on the first task."""
    task = grouped(members, _task)[0]
    best = min(grouped(task, _setting), key=_order)
    return members.index(next((member for member in best if not _failed([member])), best[0]))


def _ranking(members: Sequence[MemberSummary]) -> dict[str, Any]:
    ranked = sorted(grouped(members, _setting), key=_order)
    settings = [
        {
            "overrides": _setting(seeds[0]),
            **statistics.estimate([_scores(stratum) for stratum in grouped(seeds, _task)]),
            "scored": len(_scores(seeds)),
            "diverged": _diverged(seeds),
            **({"blew_up": _blew_up(seeds)} if _blew_up(seeds) else {}),
        }
        for seeds in ranked
    ]
    p_value = None
    if len(ranked) > 1 and _failed(ranked[0]) == _failed(ranked[1]):
        p_value = statistics.p_value(*map(_score_of_each_seed, ranked[:2]))
    return {"settings": settings, "p_value": p_value, "distinguishable": None if p_value is None else p_value < LEVEL}


def _order(seeds: Sequence[MemberSummary]) -> tuple[int, float]:
    """Puts fewer failed seeds first, because the IQM of the survivors would flatter a setting that blows up."""
    scores = _scores(seeds)
    return _failed(seeds), -float(statistics.iqm(scores)) if scores else np.inf


def _score_of_each_seed(members: Sequence[MemberSummary]) -> list[float]:
    """Returns each seed's mean over the tasks, leaving out a seed that lacks a score on any of them."""
    seeds = grouped(members, lambda member: member["seed"])
    return [float(np.mean(_scores(runs))) for runs in seeds if len(_scores(runs)) == len(runs)]


def scaled(returns: Any, low: float, high: float) -> np.ndarray:
    """Returns 0 for a return of `low` and 1 for one of `high`. Where those are the same, that return gives 0.5."""
    shifted = np.subtract(returns, low, dtype=np.float64)
    return shifted / (high - low) if high > low else 0.5 + shifted / max(abs(low), 1)


def _normalised(task: Sequence[MemberSummary], references: Mapping[str, Sequence[float]]) -> list[MemberSummary]:
    ends = references.get(task[0].get("env", "")) or (min(_scores(task), default=0), max(_scores(task), default=0))
    scores = [member["eval_return"] for member in task]
    return [
        {**member, "eval_return": None if score is None else float(scaled(score, *ends))}
        for member, score in zip(task, scores, strict=True)
    ]


def _scores(members: Iterable[MemberSummary]) -> list[float]:
    return [member["eval_return"] for member in members if member["eval_return"] is not None]


def _diverged(members: Iterable[MemberSummary]) -> int:
    return sum(member["status"] == "diverged" for member in members)


def _blew_up(members: Iterable[MemberSummary]) -> int:
    """Counts the members that have no score because their evaluation's episodes blew up."""
    return sum(member["eval_return"] is None and bool(member.get("eval_nonfinite")) for member in members)


def _failed(members: Sequence[MemberSummary]) -> int:
    return _diverged(members) + _blew_up(members)


def _task(member: MemberSummary) -> dict[str, Any]:
    return {key: value for key, value in member["overrides"].items() if key.partition(".")[0] == "env"}


def _setting(member: MemberSummary) -> dict[str, Any]:
    return {key: value for key, value in swept_values(member).items() if key.partition(".")[0] != "env"}


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    """Returns the items in lists whose keys are equal as JSON, in the order in which those keys first occur."""
    found: dict[str, list[T]] = {}
    for item in items:
        found.setdefault(json.dumps(key(item), sort_keys=True), []).append(item)
    return list(found.values())
