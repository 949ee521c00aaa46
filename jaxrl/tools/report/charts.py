"""Draws the charts as SVG. Each combination's marks have its CSS class, which colours them and lets a reader pick it.

Matplotlib supplies only the ticks. Its whole figures would make a page of 100 members four times as large, and take
seconds longer to write.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.config import sweeps
from jaxrl.scores.ranking import grouped
from jaxrl.tools.report import scales
from jaxrl.tools.report.bands import Band
from jaxrl.tools.report.markup import add
from jaxrl.tools.report.overall import FINALS, Overall
from jaxrl.tools.report.pooling import Combination
from jaxrl.tools.report.scales import Scale

_LEFT, _BOTTOM, _EDGE = 58, 40, 14  # The margins around the plot, in pixels.
_UNITS_PER_PIXEL = 4  # Coordinates are whole numbers of these units, which keeps the page small.
_X_NAMES = {"step": "env steps", "seconds": "wall-clock seconds"}


def curves(parent: Element, metric: str, axis: str, bands: dict[Combination, Band], large: bool) -> None:
    """Adds a chart of one metric against `axis`. The first of the `bands` is the best, and is drawn on top."""
    values = np.concatenate([np.ravel(band[1:]) for band in bands.values()])
    y = scales.spanning(values.min(), values.max()) if metric.endswith("/return") else scales.of_metric(values)
    first, last = min(band.x[0] for band in bands.values()), max(band.x[-1] for band in bands.values())
    start = first if axis == "seconds" and first > last / 2 else 0  # Compiling can be most of a short run.
    title = f"{metric} (log scale)" if y.log else metric
    if values.min() < y.low or values.max() > y.high:
        title += " (outliers cut off)"
    chart = _Chart(parent, title, _X_NAMES[axis], scales.spanning(start, last, margin=0.02), y, large)
    _draw(chart, bands)


def over_all_tasks(parent: Element, found: Overall) -> None:
    """Adds the learning curves, the profiles, and a chart of each final score."""
    methods, large = found.methods, add(parent, "div", kind="charts large")
    for title, axis, bands in (
        (f"IQM of the scaled {found.metric}", found.axis, {one.combination: one.curve for one in methods if one.curve}),
        ("share of runs that end above τ", "scaled return τ", {one.combination: one.profile for one in methods}),
    ):
        if bands:
            x, *y = np.concatenate([np.array(band) for band in bands.values()], axis=1)
            spans = scales.spanning(min(x.min(), 0), x.max(), margin=0.02), scales.spanning(np.min(y), np.max(y))
            _draw(_Chart(large, title, axis, *spans, large=True), bands)
    small = add(parent, "div", kind="charts four")
    for name, title in FINALS.items():
        values = np.array([one.finals[name] for one in methods])
        places = scales.of_names([str(place + 1) for place in range(len(methods))])
        chart = _Chart(small, title, "rank", places, scales.spanning(values.min(), values.max(), 0.1), large=False)
        for place, (middle, *interval) in enumerate(values):
            chart.estimate(chart.layer(methods[place].combination), place, middle, interval)


def _draw(chart: "_Chart", bands: Mapping[Combination, Band]) -> None:
    for combination, band in reversed(list(bands.items())):
        layer = chart.layer(combination)
        if len(band.x) == 1:
            chart.estimate(layer, band.x[0], band.middle[0], [band.low[0], band.high[0]])
            continue
        if (band.low < band.high).any():
            outline = chart.path(np.r_[band.x, band.x[::-1]], np.r_[band.low, band.high[::-1]])
            add(layer, "path", kind="band", d=outline)
        add(layer, "path", kind="line", d=chart.path(band.x, band.middle))


def against(parent: Element, key: str, ranked: Sequence[Mapping[str, Any]]) -> None:
    """Adds a chart of final scores against the setting `key`. A line joins combinations that differ in nothing else."""
    rows = {row["combination"]: row for row in ranked if row["scored"] or row["diverged"]}
    places = {one: one.overrides[key] for one in rows}
    scores, values = [score for one in rows for score in one.scores], list(places.values())
    if not scores or all(value == values[0] for value in values):
        return
    if numeric := all(type(value) in (int, float) and math.isfinite(value) for value in values):
        x = scales.of_numbers(values)
    else:
        names = list(dict.fromkeys(sweeps.typed(places[one]) for one in sorted(rows, key=lambda one: one.number)))
        x, places = scales.of_names(names), {one: names.index(sweeps.typed(places[one])) for one in rows}
    y = scales.spanning(min(scores), max(scores), margin=0.1)
    chart = _Chart(parent, key, "log scale" if x.log else "", x, y, large=False)
    scored = sorted((one for one in rows if numeric and one.scores), key=lambda one: places[one])
    for line in grouped(scored, lambda one: one.overrides | {key: None}):
        trend = chart.path([places[one] for one in line], [rows[one]["iqm"] for one in line])
        add(chart.plot, "path", kind="trend", d=trend)
    shifts = {  # Combinations that have the same value stand side by side.
        one: round((index - (len(same) - 1) / 2) * min(56, 160 / len(same)))
        for same in grouped(rows, places.get)
        for index, one in enumerate(same)
    }
    for one, row in reversed(rows.items()):
        layer, place = chart.layer(one), places[one]
        layer.set("transform", f"translate({shifts[one]})")
        if len(one.scores) > 1:
            add(layer, "path", kind="seeds", d="".join(f"M28 0{chart.path(place, score)}h0" for score in one.scores))
        if one.scores:
            chart.estimate(layer, place, row["iqm"], row["ci"])
        if row["diverged"]:
            add(layer, "path", kind="line", d=f"{chart.path(place, y.low)}m-14-36l28 28m0-28l-28 28")  # A cross.


def scatter(parent: Element, key: str, values: Sequence[Any], scores: Sequence[float], large: Sequence[bool]) -> None:
    """Adds a chart of a search's scores against the values of `key`, with a dot for each trial."""
    if all(type(value) in (int, float) for value in values) and len(set(values)) > 1:
        x, places = scales.of_numbers(values), list(values)
    else:
        names = sorted(set(map(sweeps.typed, values)))
        x, places = scales.of_names(names), [names.index(sweeps.typed(value)) for value in values]
    chart = _Chart(parent, key, "log scale" if x.log else "", x, scales.spanning(min(scores), max(scores), 0.1), False)
    for kind, wanted in (("seeds", False), ("dot", True)):
        dots = [
            chart.path(*point) for *point, is_large in zip(places, scores, large, strict=True) if is_large == wanted
        ]
        layer = add(chart.plot, "g", kind="s complete" if wanted else "s")
        add(layer, "path", kind=kind, d="".join(f"M0 0{dot}h0" for dot in dots))


class _Chart:
    def __init__(self, parent: Element, title: str, x_name: str, x: Scale, y: Scale, large: bool) -> None:
        width, height = (570, 340) if large else (376, 240)
        across, down = width - _LEFT - _EDGE, height - _BOTTOM - _EDGE
        self._x, self._y, self._units = x, y, (across * _UNITS_PER_PIXEL, down * _UNITS_PER_PIXEL)
        figure = add(parent, "figure")
        add(figure, "figcaption", title)
        box = f"{-_LEFT} {-_EDGE} {width} {height}"
        svg = add(figure, "svg", viewBox=box, role="img", aria_label=f"{title} {x_name}")
        longest = max(int(across / len(x.ticks) / 6), 8)
        for value, text in x.ticks.items():
            at = round(float(x.share(value)) * across, 1)
            add(svg, "path", kind="rule", d=f"M{at} 0v{down}")
            add(svg, "text", text if len(text) <= longest else f"…{text[1 - longest :]}", x=at, y=down + 16)
        for value, text in y.ticks.items():
            at = round((1 - float(y.share(value))) * down, 1)
            add(svg, "path", kind="rule", d=f"M0 {at}h{across}")
            add(svg, "text", text, "left", x=-6, y=round(at + 4, 1))
        add(svg, "text", x_name, x=across / 2, y=down + 34)
        self.plot = add(svg, "svg", width=across, height=down, viewBox="0 0 {} {}".format(*self._units))

    def layer(self, combination: Combination) -> Element:
        layer = add(self.plot, "g", kind=f"s s{combination.number}")
        add(layer, "title", combination.name)
        return layer

    def path(self, x: ArrayLike, y: ArrayLike) -> str:
        """Returns SVG's text for a line through the points, in which each is given relative to the one before."""
        shares = np.column_stack([self._x.share(x), 1 - self._y.share(y)]).clip(-10, 10)
        moves = np.diff((shares * self._units).round().astype(int), axis=0, prepend=0)
        return "m" + " ".join(map(str, moves.ravel().tolist())).replace(" -", "-")

    def estimate(self, layer: Element, x: float, middle: float, interval: Sequence[float] | None) -> None:
        if interval:
            add(layer, "path", kind="line", d=self.path([x, x], interval))
        add(layer, "path", kind="dot", d=f"{self.path(x, middle)}h0")
