"""Chooses the range of a chart's axis, and whether it is logarithmic. Matplotlib's tickers place the ticks on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from numpy.typing import ArrayLike


class Scale(NamedTuple):
    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    def share(self, values: ArrayLike) -> np.ndarray:
        """Returns how far along the axis each value lies, from 0 at `low` to 1 at `high`."""
        warp = np.log10 if self.log else np.asarray
        return np.asarray((warp(values) - warp(self.low)) / (warp(self.high) - warp(self.low)))


def spanning(low: float, high: float, margin: float = 0.04, log: bool = False) -> Scale:
    """Returns a scale that shows `low` and `high`, with the share `margin` of their distance to spare at each end."""
    locator = ticker.LogLocator(numticks=7) if log else ticker.MaxNLocator(7, steps=[1, 2, 5, 10])
    if np.isclose(low, high, rtol=1e-6, atol=1e-36):  # Labels could not tell such ticks apart.
        low, high = locator.nonsingular(low, low)
    ends = np.log10([low, high]) if log else np.array([low, high])
    ends = ends + np.ptp(ends) * np.array([-margin, margin])
    low, high = 10**ends if log else ends
    ticks = np.array(locator.tick_values(low, high))
    if not log:
        ticks[abs(ticks) < 1e-9 * (high - low)] = 0  # The locator's sums can miss zero by a rounding error.
    return Scale(low, high, _labelled(ticks[(low <= ticks) & (ticks <= high)]), log)


def of_metric(values: np.ndarray) -> Scale:
    """Returns a scale on which a loss that blows up does not flatten the rest: a log scale, or one without outliers."""
    if values.min() > 0 and values.max() > 1000 * values.min():
        return spanning(values.min(), values.max(), log=True)
    near, far = np.percentile(values, [5, 95], method="nearest")
    reach = 20 * (far - near) or np.inf
    usual = values[(near - reach <= values) & (values <= far + reach)]
    return spanning(usual.min(), usual.max())


def of_numbers(values: Sequence[float]) -> Scale:
    """Returns a scale for a swept setting: logarithmic if that is more even, with a tick at each value if they fit."""
    ordered = np.unique(np.array(values, np.float64))
    low, high = ordered[0], ordered[-1]
    scale = spanning(low, high, 0.12, log=bool(0 < 10 * low <= high and np.median(ordered) < (low + high) / 3))
    return scale._replace(ticks=_labelled(ordered)) if np.diff(scale.share(ordered)).min() > 0.11 else scale


def of_names(names: Sequence[str]) -> Scale:
    """Returns a scale on which each name stands at its index."""
    return Scale(-0.5, len(names) - 0.5, dict(list(enumerate(names))[:: len(names) // 9 + 1]))


def _labelled(ticks: np.ndarray) -> dict[float, str]:
    """Writes large numbers as 50k or 2M. Small ones get no prefix, since nobody reads 3m as a learning rate."""
    prefixed, is_large = ticker.EngFormatter(sep="").format_eng, (abs(ticks) >= 1e4).any()
    return {tick: prefixed(tick) if is_large and 1e3 <= abs(tick) < 1e12 else f"{tick:.7g}" for tick in ticks.tolist()}
