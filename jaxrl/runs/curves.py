"""Draws curves.png."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

_PANELS = ("return", "episode_length", "value_loss", "critic_loss", "approx_kl", "q_value", "entropy")
"""The first four of these that a run logs are drawn."""


def draw(path: Path, title: str, metrics: Mapping[str, np.ndarray]) -> None:
    """`metrics` holds [members, log points] arrays."""
    from matplotlib.figure import Figure  # Without pyplot, so that no display and no global state is touched.
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(10, 6.5))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.08, top=0.9, hspace=0.38, wspace=0.18)
    figure.suptitle(title, parse_math=False)
    names = [f"train/{name}" for name in _PANELS if f"train/{name}" in metrics]
    for axes, name in zip(np.ravel(figure.subplots(2, 2)), names, strict=False):
        axes.set(title=name, xlabel="env steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        for steps, values in zip(metrics["step"], metrics[name], strict=True):
            known = np.isfinite(values)
            axes.plot(steps[known], values[known], marker="." if known.sum() < 20 else None)
        if name == "train/return" and "eval/return" in metrics:
            axes.plot(metrics["step"].T, metrics["eval/return"].T, "*", markersize=10, label="deterministic policy")
            axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)
