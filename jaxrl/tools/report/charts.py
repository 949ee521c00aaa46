"""The SVG charts. All that belongs to a setting has its class, which gives it its colour and lets a reader pick it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.config.sweeps import label
from jaxrl.tools.report import axes, pooling
from jaxrl.tools.report.bands import Band
from jaxrl.tools.report.markup import add
from jaxrl.tools.report.pooling import Combination

_LEFT, _BOTTOM, _EDGE = 58, 40, 14
_FINE = 4
"""Coordinates are whole numbers, to keep the page small, with this many to a pixel."""
_AXES = {"step": "env steps", "seconds": "wall-clock seconds"}


def curves(parent: Element, metric: str, axis: str, bands: dict[Combination, Band], large: bool) -> None:
    """The best setting comes first, and is drawn on top."""
    values = np.concatenate([np.ravel(band[1:]) for band in bands.values()])
    y = axes.linear(values.min(), values.max()) if metric.endswith("/return") else axes.of_metric(values)
    first, last = min(band.x[0] for band in bands.values()), max(band.x[-1] for band in bands.values())
    start = first if axis == "seconds" and first > last / 2 else 0  # Compiling can be most of a short run.
    x = axes.linear(start, last, margin=0.02)
    notes = " (log scale)" * y.log + " (outliers cut off)" * bool(values.min() < y.low or values.max() > y.high)
    chart = _Chart(parent, metric + notes, _AXES[axis], x, y, large)
    for setting, band in reversed(bands.items()):
        group = chart.group(setting)
        if len(band.x) == 1:
            chart.estimate(group, band.x[0], band.middle[0], [band.low[0], band.high[0]])
            continue
        if (band.low < band.high).any():
            outline = chart.path(np.r_[band.x, band.x[::-1]], np.r_[band.low, band.high[::-1]])
            add(group, "path", kind="band", d=outline)
        add(group, "path", kind="line", d=chart.path(band.x, band.middle))


def against(parent: Element, key: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Final scores against one key, from rows of rankings. A line joins the settings that differ in nothing else."""
    rows = [row for row in rows if row["scored"] or row["diverged"]]
    given = {row["setting"]: row["setting"].overrides[key] for row in rows}
    scores = [member.score for setting in given for member in setting.members if member.score is not None]
    if not scores or all(value == rows[0]["setting"].overrides[key] for value in given.values()):
        return
    numeric = all(type(value) in (int, float) and math.isfinite(value) for value in given.values())
    if numeric:
        x, places = axes.of_numbers(list(given.values())), given
    else:
        typed = {setting: label({"": given[setting]})[1:] for setting in sorted(given, key=lambda one: one.number)}
        names = list(dict.fromkeys(typed.values()))
        x, places = axes.of_names(names), {setting: names.index(name) for setting, name in typed.items()}
    y = axes.linear(min(scores), max(scores), margin=0.1)
    chart = _Chart(parent, key, "log scale" * x.log, x, y, large=False)
    scored = sorted((row for row in rows if row["iqm"] is not None), key=lambda row: places[row["setting"]])
    for line in pooling.by(scored if numeric else (), lambda row: row["setting"].overrides | {key: None}):
        trend = chart.path([places[row["setting"]] for row in line], [row["iqm"] for row in line])
        add(chart.plot, "path", kind="trend", d=trend)
    shifts = {
        setting: round((index - (len(same) - 1) / 2) * min(56, 160 / len(same)))
        for same in pooling.by(given, places.get)
        for index, setting in enumerate(same)
    }
    for row in reversed(rows):
        group, place = chart.group(row["setting"]), places[row["setting"]]
        group.set("transform", f"translate({shifts[row['setting']]})")  # Settings with one value stand side by side.
        own = [member.score for member in row["setting"].members if member.score is not None]
        if len(own) > 1:
            add(group, "path", kind="seeds", d="".join(f"M28 0{chart.path([place], [score])}h0" for score in own))
        if own:
            chart.estimate(group, place, row["iqm"], row["ci"])
        if row["diverged"]:
            add(group, "path", kind="line", d=f"{chart.path([place], [y.low])}m-14-36l28 28m0-28l-28 28")


class _Chart:
    def __init__(self, parent: Element, title: str, x_name: str, x: axes.Scale, y: axes.Scale, large: bool) -> None:
        width, height = (570, 340) if large else (376, 240)
        self._x, self._y = x, y
        self._size = across, down = width - _LEFT - _EDGE, height - _BOTTOM - _EDGE
        figure = add(parent, "figure")
        add(figure, "figcaption", title)
        box = f"{-_LEFT} {-_EDGE} {width} {height}"
        svg = add(figure, "svg", viewBox=box, role="img", aria_label=f"{title} {x_name}")
        room = max(int(across / len(x.ticks) / 6), 8)
        for value, text in x.ticks.items():
            at = round(float(x.share(value)) * across, 1)
            add(svg, "path", kind="rule", d=f"M{at} 0v{down}")
            add(svg, "text", text if len(text) <= room else f"…{text[1 - room :]}", x=at, y=down + 16)
        for value, text in y.ticks.items():
            at = round((1 - float(y.share(value))) * down, 1)
            add(svg, "path", kind="rule", d=f"M0 {at}h{across}")
            add(svg, "text", text, "left", x=-6, y=round(at + 4, 1))
        add(svg, "text", x_name, x=across / 2, y=down + 34)
        self.plot = add(svg, "svg", width=across, height=down, viewBox=f"0 0 {across * _FINE} {down * _FINE}")

    def group(self, setting: Combination) -> Element:
        group = add(self.plot, "g", kind=f"s s{setting.number}")
        add(group, "title", setting.name)
        return group

    def path(self, x: ArrayLike, y: ArrayLike) -> str:
        shares = np.stack([self._x.share(x), 1 - self._y.share(y)], axis=-1).clip(-10, 10)
        moves = np.diff((shares * self._size * _FINE).round().astype(int), axis=0, prepend=0)
        # After the first pair, each is a line from the point before.
        return "m" + " ".join(map(str, moves.ravel().tolist()))

    def estimate(self, group: Element, x: float, middle: float, interval: Sequence[float] | None) -> None:
        if interval:
            add(group, "path", kind="line", d=self.path([x, x], interval))
        add(group, "path", kind="dot", d=f"{self.path([x], [middle])}h0")
