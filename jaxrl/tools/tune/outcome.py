"""Judges the final test, and makes a search's tables. It needs only the summary, so the report shares it."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.config import sweeps
from jaxrl.config.errors import counted
from jaxrl.config.ranges import Range
from jaxrl.scores import statistics

SIDES = ("best", "baseline")


def side(scores: Sequence[float | None]) -> dict[str, Any]:
    """Returns the IQM and its interval over the seeds that did not diverge."""
    kept = [score for score in scores if score is not None]
    return statistics.estimate([kept]) | {"scores": list(scores), "diverged": len(scores) - len(kept)}


def comparison(best: Sequence[float | None], baseline: Sequence[float | None]) -> dict[str, Any]:
    """Returns the verdict, which is `better`, `worse` or `undecided`, with the figures behind it.

    A side that diverged on more seeds is never called the better one, since its survivors flatter it.
    """
    ours, theirs = ([score for score in scores if score is not None] for scores in (best, baseline))
    found: dict[str, Any] = {"difference": None, "p_value": None, "probability_of_improvement": None}
    if (gap := statistics.difference(ours, theirs)) is None:
        lead: float = 0 if max(len(ours), len(theirs)) < 2 else len(ours) - len(theirs)
    else:
        found["difference"], found["p_value"] = {"iqm": gap[0], "ci": list(gap[1:])}, statistics.p_value(ours, theirs)
        found["probability_of_improvement"] = statistics.probability_of_improvement(ours, theirs)
        is_clear = (gap[1] > 0 or gap[2] < 0) and gap[0] * (len(ours) - len(theirs)) >= 0
        lead = gap[0] if is_clear else 0
    return found | {"verdict": "better" if lead > 0 else "worse" if lead < 0 else "undecided"}


def verdict(summary: Mapping[str, Any]) -> str:
    """Says in a few sentences whether the winner is really better than the starting settings."""
    return f"{_judgement(summary)} {_caveats(summary)}".rstrip()


def _judgement(summary: Mapping[str, Any]) -> str:
    best, baseline, difference = summary["best"], summary["baseline"], summary["difference"]
    if best["settings"] == baseline["settings"]:
        return "No trial beat the starting settings: they are the winner."
    evidence = f"{best['diverged']} of its seeds diverged, against {baseline['diverged']}"
    if difference:
        figures = "the difference is {:+,.5g}, with a 95% interval of [{:+,.5g}, {:+,.5g}]"
        figures = figures.format(difference["iqm"], *difference["ci"])
        evidence = f"{figures}, and {evidence}" if best["diverged"] or baseline["diverged"] else figures
    return {
        "better": f"The winner is better than the starting settings: {evidence}.",
        "worse": f"The winner is worse than the starting settings, so keep those: {evidence}.",
        "undecided": f"Whether the winner is better than the starting settings is undecided: {evidence}.",
    }[summary["verdict"]]


def tally(summary: Mapping[str, Any]) -> str:
    """Says how many trials there were, and what became of them."""
    counts = collections.Counter(trial["status"] for trial in summary["trials"])
    statuses = ", ".join(f"{count:,} {status}" for status, count in counts.most_common()) or "none began"
    trials = f"{counted(counts.total(), 'trial')} of up to {summary['total_steps']:,} steps"
    return f"{trials} in {summary['wall_seconds']:,.1f} s ({statuses})"


def winner(summary: Mapping[str, Any]) -> str:
    settings = summary["best"]["settings"]
    rounded = {key: float(f"{value:.4g}") if type(value) is float else value for key, value in settings.items()}
    fixed = f", with the fixed {sweeps.label(summary['fixed'])}" if summary["fixed"] else ""
    return f"The winner is trial {summary['best']['trial']}: {sweeps.label(rounded)}{fixed}"


def _caveats(summary: Mapping[str, Any]) -> str:
    """Says what a reader of the verdict must know, or is empty."""
    said = []
    if summary["interrupted"]:
        said.append("This verdict is from before the search was extended, and the extension has not finished.")
    for key, name in zip(SIDES, ("winner's", "starting settings'"), strict=True):
        if count := summary[key].get("eval_nonfinite"):
            said.append(f"{count:,} of the {name} evaluation episodes blew up.")
    return " ".join(said)


def untried(summary: Mapping[str, Any]) -> str:
    """Names the choices that no trial was scored with, as when there was no time to compile them, or is empty."""
    scored, missing = [trial["settings"] for trial in summary["trials"] if trial["score"] is not None], []
    for key, text in summary["space"].items():
        searched, tried = Range.read(key, text), {sweeps.typed(settings[key]) for settings in scored}
        if searched.kind == "choice" and (items := [item for item in searched.items if item not in tried]):
            missing.append(f"{key}={','.join(items)}")
    return f"No trial was scored with {' '.join(missing)}" if missing else ""


def sides_table(summary: Mapping[str, Any]) -> list[list[str]]:
    """Returns a heading, and a line of text for each side of the final test."""
    lines = [["IQM", "95% interval", "worst seed", "scored", "side"]]
    for key, name in zip(SIDES, ("the winner", "the starting settings"), strict=True):
        one = summary[key]
        scores = [score for score in one["scores"] if score is not None]
        figures = [f"{one['iqm']:,.5g}", f"{min(scores):,.5g}"] if scores else ["-", "-"]
        interval = "[{:,.5g}, {:,.5g}]".format(*one["ci"]) if one["ci"] else "-"
        count = f"{len(scores)} ({one['diverged']} diverged)" if one["diverged"] else str(len(scores))
        lines.append([figures[0], interval, figures[1], count, name])
    return lines


def trial_rows(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    columns = ("trial", "status", "seed", "steps", "score")
    return [
        {
            **{key: trial.get(key) for key in columns},
            **trial["settings"],
            **{key: trial.get(key) for key in ("reason", "eval_nonfinite")},
        }
        for trial in summary["trials"]
    ]


def comparison_rows(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {"side": key, "seed": seed, "score": score, "diverged": score is None, **summary[key]["settings"]}
        for key in SIDES
        if summary[key]
        for seed, score in zip(summary["seeds"], summary[key]["scores"], strict=True)
    ]
