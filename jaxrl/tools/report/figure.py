"""Draws the figure over all tasks for a paper, as a PDF whose text can be selected."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl.config.errors import ConfigError
from jaxrl.tools.report.bands import Band
from jaxrl.tools.report.overall import FINALS, Overall
from jaxrl.tools.report.style import COLOURS

_DASHES = ("-", "--", ":")
_STYLE: Any = {
    **{"font.size": 8, "axes.titlesize": 9, "pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.alpha": 0.25},
}
_LONGEST_NAME = 60


def draw(overall: Overall) -> bytes:
    methods = overall.methods
    if len(methods) > (most := len(COLOURS) * len(_DASHES)):
        raise ConfigError(f"a figure has room for {most} combinations of settings, not {len(methods)}: give fewer runs")
    with matplotlib.rc_context(_STYLE):
        rows = 0.7 + 0.2 * len(methods)
        figure = Figure(figsize=(7, 2.6 + rows), layout="constrained")
        top, bottom = np.ravel(figure.subfigures(2, 1, height_ratios=(2.6, rows)))  # type: ignore[arg-type]
        (curves, profiles), finals = top.subplots(1, 2), bottom.subplots(1, len(FINALS), sharey=True)
        for place, method in enumerate(methods):
            colour, dash = COLOURS[place % len(COLOURS)], _DASHES[place // len(COLOURS)]
            for axes, band in ((curves, method.curve), (profiles, method.profile)):
                if band:
                    _band(axes, band, colour, dash)
            for axes, (middle, low, high) in zip(finals, method.finals.values(), strict=True):
                axes.use_sticky_edges = False
                axes.barh(place, high - low, 0.6, low, color=colour, alpha=0.75)
                axes.vlines(middle, place - 0.3, place + 0.3, color="black" if high > low else colour, linewidth=1.5)
        returns = "evaluations" if overall.metric == "eval/return" else "training episodes"
        curves.set(title=f"IQM of {returns}", xlabel=overall.axis, ylabel="scaled return")
        curves.xaxis.set_major_formatter(EngFormatter(sep=""))
        profiles.set(title="Performance profile", xlabel="scaled return τ", ylabel="share of runs above τ")
        for axes, title in zip(finals, FINALS.values(), strict=True):
            axes.set(title=title, yticks=range(len(methods)), ylim=(len(methods) - 0.5, -0.5))
            axes.xaxis.set_major_locator(MaxNLocator(3))
            axes.grid(False, axis="y")
        finals[0].set_yticklabels([_shortened(method.name) for method in methods])
        for place, text in enumerate(finals[0].get_yticklabels()):
            text.set_color(COLOURS[place % len(COLOURS)])
        bottom.supxlabel("final scaled return, with 95% stratified bootstrap intervals", fontsize=8)
        figure.savefig(file := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return file.getvalue()


def _band(axes: Any, band: Band, colour: str, dash: str) -> None:
    axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
    axes.plot(band.x, band.middle, dash, color=colour, marker="o" if len(band.x) == 1 else None)


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME // 2]}…{name[1 - _LONGEST_NAME // 2 :]}"
