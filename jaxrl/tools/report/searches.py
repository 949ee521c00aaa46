"""Reads the folder of a search, and adds its section to the page: the verdict, what mattered, and the trials."""

from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from jaxrl.config.errors import ConfigError, counted
from jaxrl.config.sweeps import typed
from jaxrl.storage.folder import RunFolder
from jaxrl.tools.report import charts
from jaxrl.tools.report.markup import add, table
from jaxrl.tools.tune import outcome

_MOST_LISTED = 1000


class LoggedSearch(NamedTuple):
    name: str
    summary: dict[str, Any]


def read(folder: RunFolder) -> LoggedSearch:
    summary = folder.summary()
    if not isinstance(summary, dict):
        raise ConfigError(f"the search in {folder} has no summary.json yet: wait for its first trials, or resume it")
    try:
        search = LoggedSearch(str(folder.path), summary)
        fill(Element("section"), search)  # This reads every entry that the page and the tables need.
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ConfigError(f"{folder} is damaged, or jaxrl did not write it ({error!r}): leave it out") from None
    return search


def fill(section: Element, search: LoggedSearch) -> None:
    summary, trials = search.summary, search.summary["trials"]
    add(section, "p", f"{summary['env']} with {summary['algo']}: {outcome.tally(summary)}", "note")
    if summary["best"]:
        add(section, "h3", f"On {counted(len(summary['seeds']), 'seed')} that the search never saw")
        heads, *lines = outcome.sides_table(summary)
        table(section, heads, lines, numeric=range(4))
        add(section, "p", outcome.verdict(summary))
        add(section, "p", outcome.winner(summary))
    else:
        why = "This search has not finished" if summary["interrupted"] else "No trial got to its end"
        add(section, "p", f"{why}, so there is no winner.", "notice")

    add(section, "h3", "Which settings mattered")
    shares = summary["importances"]
    keys = sorted(summary["space"], key=lambda key: -shares.get(key, 0))
    lines = [[f"{shares[key]:.0%}" if key in shares else "-", key, summary["space"][key]] for key in keys]
    table(section, ["importance", "setting", "range"], lines, numeric=range(1))
    add(section, "p", _ABOUT_IMPORTANCE, "note")
    if untried := outcome.untried(summary):
        add(section, "p", untried, "notice")

    add(section, "h3", "The trials")
    grid = add(section, "div", kind="charts")
    scored = [trial for trial in trials if trial["score"] is not None and trial["status"] != "diverged"]
    is_complete, scores = [trial["status"] == "complete" for trial in scored], [trial["score"] for trial in scored]
    if scored:
        charts.scatter(grid, "trial", [trial["trial"] for trial in scored], scores, is_complete)
        for key in keys:
            charts.scatter(grid, key, [trial["settings"][key] for trial in scored], scores, is_complete)
    add(section, "p", _ABOUT_TRIALS, "note")
    rows = sorted(
        outcome.trial_rows(summary), key=lambda row: (row["status"] != "complete", -row["steps"], -(row["score"] or 0))
    )
    heads = ["trial", "steps", "score", *keys, "status", "reason"]
    table(
        section, heads, ([_cell(row.get(key)) for key in heads] for row in rows[:_MOST_LISTED]), range(len(heads) - 2)
    )
    if len(rows) > _MOST_LISTED:
        add(section, "p", f"These are the best {_MOST_LISTED:,}. trials.csv has them all.", "note")


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else typed(value)


_ABOUT_IMPORTANCE = (
    "The shares say how much each setting sets the best quarter of the trials apart, within these ranges. They add up"
    " to 100% even if nothing mattered. They are worked out when the search stops, and need ten trials."
)
_ABOUT_TRIALS = "Each dot is a trial's last score. A large one trained to the end, and a small one was stopped early."
