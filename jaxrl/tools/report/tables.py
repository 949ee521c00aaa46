"""Adds the page's tables: the rankings, the settings that differ, the speeds and the platform's findings."""

import collections
import datetime
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from jaxrl.config.errors import counted
from jaxrl.config.sweeps import label, typed
from jaxrl.scores.ranking import failures, verdict
from jaxrl.tools.report import pooling
from jaxrl.tools.report.markup import add, table
from jaxrl.tools.report.pooling import Combination
from jaxrl.tools.report.reading import LoggedRun


def ranked(parent: Element, ranking: Mapping[str, Any], drawn: Collection[Combination] = ()) -> None:
    """Adds a ranking. The row of each combination that is `drawn` gets a box which picks it out in the charts."""
    rows, lines = ranking["settings"], []
    largest = max(abs(row["iqm"] or 0) for row in rows)
    digits = 2 if ranking["task"] is None else min(max(2 - math.floor(math.log10(largest or 1)), 1), 8)
    ranks = itertools.count(1)
    for row in rows:
        combination = row.get("combination")  # The ranking over all tasks has none.
        unscored = len(combination.members) - row["scored"] - sum(failures(row).values()) if combination else 0
        others = [f"{count} {what}" for what, count in (failures(row) | {"unscored": unscored}).items() if count]
        lines.append(
            [
                str(next(ranks)) if row["scored"] else "-",
                f"{row['iqm']:,.{digits}f}" if row["scored"] else "-",
                "[{:,.{d}f}, {:,.{d}f}]".format(*row["ci"], d=digits) if row["ci"] else "-",
                f"{row['scored']} ({', '.join(others)})" if others else str(row["scored"]),
                combination.name if combination else label(row["overrides"]),
            ]
        )
    body = table(parent, ["rank", "IQM", "95% interval", "scored", "settings"], lines, numeric=range(4))
    for row, element in zip(rows, body, strict=True):
        if (combination := row.get("combination")) in drawn:
            element.set("class", f"s s{combination.number}")
            element[-1].text, choice = "", add(element[-1], "label")
            add(choice, "input", type="checkbox", id=f"s{combination.number}")
            add(choice, "span", kind="swatch").tail = combination.name
        if combination and (cut := sum(member.cut for member in combination.members)):
            about = f"its scores include {counted(cut, 'episode')} that the limit on steps cut short."
            add(parent, "p", f"{combination.name}: {about}", "note")
        if combination and (nonfinite := sum(member.nonfinite for member in combination.members)):
            about = "blew up, and none counts for more than the worst whole one."
            add(parent, "p", f"{combination.name}: {counted(nonfinite, 'evaluation episode')} {about}", "note")
    if len(rows) > 1 and rows[0]["scored"]:
        add(parent, "p", verdict(ranking, "The first", "the second"))


def differences(parent: Element, combinations: Sequence[Combination]) -> None:
    if keys := pooling.differing(combinations):
        lines = [[*keys, "seeds", "folders"]]
        for combination in combinations:
            seeds = sorted(member.seed for member in combination.members)
            is_range = len(seeds) == seeds[-1] - seeds[0] + 1 > 2
            listed = f"{seeds[0]}-{seeds[-1]}" if is_range else ", ".join(map(str, seeds))
            folders = ", ".join(dict.fromkeys(member.folder for member in combination.members))
            lines.append([*(typed(combination.values.get(key, "-")) for key in keys), listed, folders])
        if len(keys) > max(len(combinations), 6):  # The longer side runs down the page.
            lines = [list(line) for line in zip(*lines, strict=True)]
        table(parent, lines[0], lines[1:])
    else:
        add(parent, "p", "None but the seed." if combinations[0].members[1:] else "None.")
    shared = add(parent, "details")
    add(shared, "summary", "Settings that all share")
    values = combinations[0].values
    table(shared, ["key", "value"], ([key, typed(values[key])] for key in values if key not in keys))


def speed(parent: Element, runs: Sequence[LoggedRun]) -> None:
    lines = []
    for run in runs:
        figures = [f"{run.speed[0]:,.0f}", *map(_duration, run.speed[1:])] if run.speed else ["-"] * 4
        steps = max((member.steps for member in run.members), default=0)
        lines.append([run.name, run.state, f"{len(run.members):,}", f"{steps:,}", *figures, run.where or "-"])
    heads = ["folder", "state", "members", "steps each", "steps/s", "compiling", "training", "in all", "device"]
    table(parent, heads, lines, numeric=range(2, 8))
    add(parent, "p", "Steps/s counts all members' steps, over the time of training alone.", "note")


def findings(parent: Element, runs: Sequence[LoggedRun]) -> None:
    folders = collections.defaultdict(list)
    for run in runs:
        for finding in run.findings or ():
            folders[finding].append(run.name)
    checked = sum(run.findings is not None for run in runs)
    if folders:
        lines = ([*finding, ", ".join(names)] for finding, names in folders.items())
        table(parent, ["severity", "finding", "fix", "folders"], lines)
    elif checked:
        add(parent, "p", "The platform check found nothing that slows training down.")
    if checked < len(runs):
        add(parent, "p", f"No check is recorded in {counted(len(runs) - checked, 'folder')}.", "note")


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 600 else str(datetime.timedelta(seconds=round(seconds)))
