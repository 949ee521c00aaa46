"""Scales: where a value falls along the side of a chart, and the ticks there."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Scale(NamedTuple):
    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    def share(self, values: ArrayLike) -> np.ndarray:
        """0 at `low` and 1 at `high`."""
        warp = np.log10 if self.log else np.asarray
        return np.asarray((warp(values) - warp(self.low)) / (warp(self.high) - warp(self.low)))


def linear(low: float, high: float, margin: float = 0.04) -> Scale:
    if high - low <= 1e-6 * max(abs(low), abs(high), 1e-30):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    low, high = low - (high - low) * margin, high + (high - low) * margin
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    gap = next(power * size for size in (1, 2, 5, 10) if (high - low) / (power * size) < 7)
    ticks = [index * gap for index in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    return Scale(low, high, {tick: _short(tick, max(-low, high)) for tick in ticks})


def _logarithmic(low: float, high: float, margin: float) -> Scale:
    factor, powers = (high / low) ** margin, range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
    ticks = {10.0**power: _short(10.0**power) for power in powers[:: len(powers) // 7 + 1]}
    return Scale(low / factor, high * factor, ticks, log=True)


def of_metric(values: np.ndarray) -> Scale:
    """A loss that blows up must not flatten the other curves: it gets a log scale, or else leaves the chart."""
    low, high = float(values.min()), float(values.max())
    if low > 0 and high > 1000 * low:
        return _logarithmic(low, high, 0.04)
    near, far = np.percentile(values, [5, 95], method="nearest").tolist()
    reach = 20 * (far - near) or math.inf
    usual = values[(near - reach <= values) & (values <= far + reach)]
    return linear(float(usual.min()), float(usual.max()))


def of_numbers(values: Sequence[float]) -> Scale:
    """For a swept setting. It is logarithmic if that spreads the values more evenly, and a few are its own ticks."""
    ordered = np.unique(np.array(values, np.float64))
    low, middle, high = float(ordered[0]), float(np.median(ordered)), float(ordered[-1])
    log = low > 0 and high >= 10 * low and middle < (low + high) / 3
    scale = (_logarithmic if log else linear)(low, high, 0.12)
    own = np.diff(scale.share(ordered)).min() > 0.11
    return scale._replace(ticks={value: _short(value) for value in ordered.tolist()}) if own else scale


def of_names(names: Sequence[str]) -> Scale:
    """The values are the names' indices."""
    return Scale(-0.5, len(names) - 0.5, dict(list(enumerate(names))[:: len(names) // 9 + 1]))


def _short(value: float, largest: float = 0) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < size * 1000 and max(abs(value), largest) >= 1e4:
            return f"{value / size:.6g}{suffix}"
    return f"{value:.7g}".replace("e-0", "e-").replace("e+", "e")
