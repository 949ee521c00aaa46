"""Gives the numbers behind a report as rows, for a CSV file."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.scores.ranking import grouped
from jaxrl.tools.report import overall, pooling
from jaxrl.tools.report.reading import LoggedRun
from jaxrl.tools.report.references import References
from jaxrl.tools.report.searches import LoggedSearch
from jaxrl.tools.tune import outcome

Row = dict[str, Any]
OF_RUNS, OF_SEARCHES = ("members", "ranking", "curves", "overall"), ("trials", "comparison", "importances")
_ALL = "(all)"
TABLES = (*OF_RUNS, *OF_SEARCHES)


def rows(name: str, runs: Sequence[LoggedRun], searches: Sequence[LoggedSearch], references: References) -> list[Row]:
    """Returns the table of this name. It is either of runs or of searches, and the other kind is refused."""
    if strays := searches if name in OF_RUNS else runs:
        kind, tables = ("search", OF_SEARCHES) if name in OF_RUNS else ("run", OF_RUNS)
        raise ConfigError(
            f"table={name} has no place for the {kind} in {strays[0].name!r}: leave that out, or give it alone with one"
            f" of the tables {', '.join(tables)}"
        )
    if name in OF_SEARCHES:
        return [{"folder": one.name, **row} for one in searches for row in _of_search(name, one.summary)]
    combinations = pooling.pool([member for run in runs for member in run.members])
    if name == "overall":
        return list(_figure(overall.of(combinations, references)))
    found = list({"members": _members, "ranking": _ranking, "curves": _curves}[name](combinations))
    has_tasks = len(grouped(combinations, overall.task_of)) > 1
    if name == "ranking" and (references or (has_tasks and not overall.obstacle(combinations))):
        found += _overall_ranking(overall.of(combinations, references))
    return found


def _of_search(name: str, summary: dict[str, Any]) -> list[Row]:
    if name == "importances":
        return [{"setting": key, "importance": share} for key, share in summary["importances"].items()]
    return outcome.trial_rows(summary) if name == "trials" else outcome.comparison_rows(summary)


def _settings(combination: pooling.Combination) -> Row:
    named = {key: value for key, value in combination.overrides.items() if value != pooling.UNSET}
    return {key: combination.values[key] for key in ("env", "algo")} | named


def _members(combinations: Sequence[pooling.Combination]) -> Iterator[Row]:
    for combination in combinations:
        for one in combination.members:
            who = {"folder": one.folder, "member": one.number, "seed": one.seed, **_settings(combination)}
            scores = {"eval_return": one.score} | ({"eval_nonfinite": one.nonfinite} if one.nonfinite else {})
            yield who | {"status": one.status, "steps": one.steps} | scores


def _ranking(combinations: Sequence[pooling.Combination]) -> Iterator[Row]:
    for ranking in [ranking for ranking in pooling.rankings(combinations) if ranking["task"] is not None]:
        for rank, row in enumerate(ranking["settings"], 1):
            low, high = row["ci"] or (None, None)
            figures = {"rank": rank if row["scored"] else None, "iqm": row["iqm"], "ci_low": low, "ci_high": high}
            counts = {key: row[key] for key in ("scored", "diverged", "blew_up") if key in row}
            yield _settings(row["combination"]) | figures | counts


def _overall_ranking(summed: overall.Overall) -> Iterator[Row]:
    for rank, method in enumerate(summed.methods, 1):
        figures = dict(zip(("iqm", "ci_low", "ci_high"), method.finals["iqm"].tolist(), strict=True))
        diverged = sum(one.status == "diverged" for one in method.combination.members)
        counts = {"scored": len(method.combination.scores), "diverged": diverged}
        yield _settings(method.combination) | {"env": _ALL, "rank": rank} | figures | counts


def _figure(summed: overall.Overall) -> Iterator[Row]:
    for method in summed.methods:
        points = [(name, None, *estimate.tolist()) for name, estimate in method.finals.items()]
        curve = "iqm_at_step" if summed.axis == "env steps" else "iqm_at_percent"
        for name, band in ((curve, method.curve), ("share_above", method.profile)):
            points += [(name, *point) for point in np.transpose(band).tolist()] if band else []
        for point in points:
            columns = dict(zip(("measure", "x", "value", "ci_low", "ci_high"), point, strict=True))
            yield _settings(method.combination) | {"env": _ALL} | columns


def _curves(combinations: Sequence[pooling.Combination]) -> Iterator[Row]:
    for combination in combinations:
        for one in combination.members:
            who = {"folder": one.folder, "member": one.number, "seed": one.seed, **_settings(combination)}
            for values in zip(*one.columns.values(), strict=True):
                logged = {
                    key: float(value) for key, value in zip(one.columns, values, strict=True) if math.isfinite(value)
                }
                yield who | logged | {"step": int(logged["step"])}
