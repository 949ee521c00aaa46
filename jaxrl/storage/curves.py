"""Draws curves.png."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.config.sweeps import label

_PANELS = ("return", "episode_length", "value_loss", "critic_loss", "approx_kl", "q_value", "entropy")
"""The first four of these that a run logs are drawn."""
_MOST_SETTINGS, _MOST_SEEDS = 10, 10


def draw(summary: Mapping[str, Any], metrics: Mapping[str, np.ndarray]) -> bytes:
    """Returns a PNG with a line for each member and a colour for each setting. `metrics` are [members, log points]."""
    from matplotlib.figure import Figure  # Without pyplot, so that no display and no global state is touched.
    from matplotlib.ticker import EngFormatter

    members, settings = summary["members"], _best_settings(summary)
    seeds = len(members) // len(summary["groups"])
    about = [summary["env"], summary["algo"], f"{seeds} seeds" if seeds > 1 else f"seed {members[0]['seed']}"]
    if len(settings) < len(summary["groups"]):
        about.append(f"the best {len(settings)} settings")
    figure = Figure(figsize=(10, 6.5))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.08, top=0.9, hspace=0.38, wspace=0.18)
    figure.suptitle(", ".join(filter(None, about)), parse_math=False)
    names = [f"train/{name}" for name in _PANELS if f"train/{name}" in metrics]
    for axes, name in zip(np.ravel(figure.subplots(2, 2)), names, strict=False):
        axes.set(title=name, xlabel="env steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        legend = {}
        for colour, overrides in enumerate(settings):
            for index in [index for index, one in enumerate(members) if one["overrides"] == overrides][:_MOST_SEEDS]:
                steps, known = metrics["step"][index], np.isfinite(metrics[name][index])
                style = {"color": f"C{colour}", "linewidth": 1.5 if seeds == 1 else 0.8}
                (legend[label(overrides)],) = axes.plot(
                    steps[known], metrics[name][index, known], marker="." if known.sum() < 20 else None, **style
                )
                if name == "train/return" and "eval/return" in metrics:
                    (star,) = axes.plot(steps, metrics["eval/return"][index], "*", markersize=10, **style)
                    legend.setdefault("deterministic policy", star)
        legend.pop("", None)
        if name == "train/return" and legend:
            order = sorted(legend, key="deterministic policy".__eq__)
            for text in axes.legend([legend[key] for key in order], order, loc="lower right", fontsize=7).get_texts():
                text.set_parse_math(False)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    return picture.getvalue()


def _best_settings(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the settings to draw: the best on each task, then the second best on each, and so on."""
    tasks = [ranking for ranking in summary["rankings"] if ranking["task"] is not None]
    places = zip(*([task["task"] | one["overrides"] for one in task["settings"]] for task in tasks), strict=True)
    return [overrides for place in places for overrides in place][:_MOST_SETTINGS]
