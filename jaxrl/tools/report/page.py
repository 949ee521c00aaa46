"""Lays out the page: a section for each search and each env, and then what concerns all folders."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

from jaxrl.config.errors import counted
from jaxrl.config.sweeps import label
from jaxrl.scores.ranking import grouped
from jaxrl.tools.report import bands, charts, overall, pooling, searches, style, tables
from jaxrl.tools.report.markup import add
from jaxrl.tools.report.pooling import Combination
from jaxrl.tools.report.reading import LoggedRun
from jaxrl.tools.report.references import References
from jaxrl.tools.report.searches import LoggedSearch

_MOST_DRAWN = 100  # The charts of an env show at most this many combinations.
_POINTS_IN_ALL, _FEWEST_POINTS, _MOST_POINTS = 300_000, 20, 250
_FIRST = ("eval/return", "train/episode_length", "train/approx_kl", "train/entropy", "train/explained_variance")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class _EnvSection(NamedTuple):
    name: str
    rankings: list[dict[str, Any]]  # There is one for each task, which is the env with one choice of its own settings.
    rows: list[dict[str, Any]]  # The best row of each ranking comes first, then the second best of each, and so on.
    drawn: list[Combination]
    metrics: list[str]


def render(
    runs: Sequence[LoggedRun], found: Sequence[LoggedSearch] = (), references: References | None = None
) -> bytes:
    """Returns the whole page as UTF-8."""
    combinations = pooling.pool([member for run in runs for member in run.members])
    rankings = pooling.rankings(combinations, references) if runs else []
    tasks = [ranking for ranking in rankings if ranking["task"] is not None]
    envs = [_env_section(own) for own in grouped(tasks, lambda ranking: ranking["task"].get("env"))]
    obstacle = overall.obstacle(combinations) if len(tasks) > 1 else ""
    summed = overall.of(combinations, references or {}) if (len(tasks) > 1 or references) and not obstacle else None
    summed = summed and summed._replace(methods=summed.methods[: len(style.COLOURS)])
    lines = sum(len(env.drawn) * len(env.metrics) for env in envs)
    points = min(max(_POINTS_IN_ALL // (lines or 1), _FEWEST_POINTS), _MOST_POINTS)

    root = Element("html", lang="en")
    head, body = add(root, "head"), add(root, "body")
    add(head, "meta", charset="utf-8")
    add(head, "meta", http_equiv="Content-Security-Policy", content=_POLICY)
    add(head, "meta", name="viewport", content="width=device-width")
    names = dict.fromkeys([*(env.name for env in envs), *(str(search.summary["env"]) for search in found)])
    add(head, "title", f"jaxrl report: {', '.join(names)}")
    methods = [method.combination for method in summed.methods] if summed else []
    add(head, "style", style.sheet([methods, *(env.drawn for env in envs)]))
    add(body, "h1", "jaxrl report")
    if runs:
        members = sum(len(one.members) for one in combinations)
        counts = counted(len(runs), "folder"), counted(len(combinations), "combination"), counted(members, "member")
        add(body, "p", ", ".join(counts), "note")
    contents = add(body, "nav")
    for notice in _notices(runs, combinations):
        add(body, "p", notice, "notice")

    def section(title: str, kind: str = "") -> Element:
        anchor = f"part-{len(contents)}"
        add(contents, "a", title, href=f"#{anchor}")
        element = add(body, "section", kind=kind, id=anchor)
        add(element, "h2", title)
        return element

    for search in found:
        searches.fill(section(f"Search in {search.name}"), search)
    if obstacle:
        add(body, "p", f"Nothing is summed up over the tasks, since {obstacle}.", "note")
    elif summed:
        _fill_overall(whole := section("Over all tasks", "env"), summed, bool(references))
        if len(rankings) > len(tasks):
            tables.ranked(whole, rankings[-1])
    for env in envs:
        _fill(section(env.name, "env"), env, points)
    if runs:
        tables.differences(section("Settings that differ"), combinations)
        tables.speed(section("Speed"), runs)
        tables.findings(section("Platform findings"), runs)
    # A folder's name need not be UTF-8.
    return f"<!DOCTYPE html>\n{tostring(root, 'unicode', method='html')}\n".encode(errors="backslashreplace")


def _env_section(tasks: list[dict[str, Any]]) -> _EnvSection:
    rows = [row for place in itertools.zip_longest(*(task["settings"] for task in tasks)) for row in place if row]
    drawn = [row["combination"] for row in rows[:_MOST_DRAWN]]
    logged = {name for one in drawn for member in one.members for name in member.columns if "/" in name}
    order = sorted(logged, key=lambda name: (not name.startswith("episode/"), not name.startswith("train/"), name))
    metrics = [name for name in dict.fromkeys([*_FIRST, *order]) if name in logged]
    return _EnvSection(drawn[0].values["env"], tasks, rows, drawn, metrics)


def _notices(runs: Sequence[LoggedRun], combinations: Sequence[Combination]) -> Iterator[str]:
    kept = {member for combination in combinations for member in combination.members}
    if unfinished := [run.name for run in runs if run.state != "finished"]:
        yield f"Not finished, and shown as far as logged: {', '.join(unfinished)}"
    if evolved := [run.name for run in runs if "pbt.every" in run.members[0].values]:
        yield f"Trained with PBT, so a member is named by the settings that it started with: {', '.join(evolved)}"
    repeats = {run.name: sum(member not in kept for member in run.members) for run in runs}
    if left_out := [f"{counted(count, 'member')} of {name}" for name, count in repeats.items() if count]:
        yield f"Left out, because another folder has the same settings and seed: {', '.join(left_out)}"


def _fill_overall(section: Element, summed: overall.Overall, has_references: bool) -> None:
    ends = "its two reference scores" if has_references else "its worst member and its best"
    about = "Bands and bars are 95% stratified bootstrap intervals."
    add(section, "p", f"Each task's returns are scaled so that {ends} have 0 and 1. {about}", "note")
    legend = add(section, "div", kind="legend")
    for rank, method in enumerate(summed.methods, 1):
        entry = add(legend, "label", kind=f"s s{method.combination.number}")
        add(entry, "span", kind="swatch").tail = f"{rank}. {method.name}"
    charts.over_all_tasks(section, summed)


def _fill(section: Element, env: _EnvSection, points: int) -> None:
    def plot(parent: Element, metric: str, axis: str, large: bool) -> None:
        found = {one: bands.band(one.members, metric, axis, points if large else points // 2) for one in env.drawn}
        if known := {one: band for one, band in found.items() if band}:
            charts.curves(parent, metric, axis, known, large)

    legend = add(section, "div", kind="legend")
    for combination in env.drawn[: len(style.COLOURS)]:
        entry = add(legend, "label", kind=f"s s{combination.number}", **{"for": f"s{combination.number}"})
        add(entry, "span", kind="swatch").tail = combination.name
    if (grey := len(env.drawn) - len(style.COLOURS)) > 0:
        hidden = f"; {len(env.rows) - len(env.drawn):,} are not drawn" if len(env.rows) > len(env.drawn) else ""
        add(legend, "span", f"{grey} more in grey{hidden}", "note")
    learning = add(section, "div", kind="charts large")
    for axis in ("step", "seconds"):
        plot(learning, "train/return", axis, large=True)
    add(section, "p", _ABOUT_CURVES if len(learning) else "No training episode has ended.", "note")

    final = add(section, "div", kind="beside")
    ranks, swept = add(final, "div", kind="ranks"), add(final, "div", kind="grow")
    for task in env.rankings:
        own = label({key: value for key, value in task["task"].items() if key != "env"})
        add(ranks, "h3", f"Final return with {own}" if own else "Final return")
        tables.ranked(ranks, task, env.drawn)
    add(swept, "h3", "Final return against each setting")
    grid = add(swept, "div", kind="charts")
    for key in dict.fromkeys(key for row in env.rows for key in row["combination"].overrides):
        charts.against(grid, key, [row for row in env.rows if key in row["combination"].overrides])
    add(swept, "p", _ABOUT_SETTINGS, "note")
    if not len(grid):
        final.remove(swept)

    others = add(section, "details", open="")
    add(others, "summary", "Other metrics")
    grid = add(others, "div", kind="charts")
    for metric in env.metrics:
        if metric != "train/return":
            plot(grid, metric, "step", large=False)


_ABOUT_CURVES = (
    "A line is the interquartile mean (IQM) over the seeds of one combination of settings, and its band is a 95%"
    " bootstrap interval. These returns are while exploring, and the final ones are the deterministic policy's. Time"
    " includes compiling, and members that trained side by side share it. Point at a name, or tick it, to pick it out."
)
_ABOUT_SETTINGS = "A large dot is an IQM with its interval, and the small ones beside it are seeds. × marks divergence."
