"""Reads the ranges that `jaxrl tune` searches: `log(1e-5,1e-2)`, `uniform(0.9,0.999)` and `choice(2,4,8)`."""

import dataclasses
import math
import re
from typing import Any, Self

from jaxrl.config import sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import Setting

KINDS = ("log", "uniform", "choice")
MAX_CHOICES = 1000
_CALL = re.compile(r"\s*([A-Za-z_]+)\s*\((.*)", re.DOTALL)


def is_range(value: Any, or_misspelt: bool) -> bool:
    """Returns whether the value is written as a range, or as a misspelt one such as `loguniform(1,2)`."""
    call = _CALL.fullmatch(value) if isinstance(value, str) else None
    if not call or call[1] == "py":
        return False
    return call[1].lower() in KINDS or (or_misspelt and bool(re.fullmatch(r"[-+\d._e\s]+,[-+\d._e\s,]+\)\s*", call[2])))


@dataclasses.dataclass(frozen=True)
class Range:
    """The values to try for one setting. `items` are its two ends, or its choices. Until `parsed`, they are text."""

    kind: str
    items: tuple[Any, ...]

    @classmethod
    def read(cls, key: str, text: Any) -> Self:
        call = _CALL.fullmatch(text) if isinstance(text, str) else None
        if not call:
            raise ConfigError(
                f"{key} must be a range such as log(1e-5,1e-2), uniform(0,1) or choice(2,4), not {text!r}"
            )
        kind, inside = call[1].lower(), call[2].rstrip()
        if kind not in KINDS:
            # The nearest name would mislead: for `loguniform`, it is `uniform`.
            raise ConfigError(
                f"unknown range for {key} {call[1]!r}: write log(LOW,HIGH) for a log scale, uniform(LOW,HIGH) for an"
                " even one, or choice(A,B,...)"
            )
        if not inside.endswith(")"):
            raise ConfigError(f"{key}={text} has no closing bracket: add it, and put the whole range in quotes")
        items = sweeps.split(inside[:-1])
        if "" in items or len(items) < 2 or len(items) > (MAX_CHOICES if kind == "choice" else 2):
            wanted = f"from 2 to {MAX_CHOICES:,} values" if kind == "choice" else "a lowest and a highest value"
            raise ConfigError(f"{key}={text} is no range: give {kind} {wanted}, or fix the setting with a plain value")
        found = cls(kind, tuple(items))
        if kind != "choice":
            found._check_ends(key)
        return found

    def _check_ends(self, key: str) -> None:
        """Refuses ends that no setting could take, which needs no algorithm to be imported."""
        try:
            low, high = map(float, self.items)
        except ValueError:
            return  # `parsed` knows the setting's type, and so can say what is wrong.
        if low >= high:
            raise ConfigError(f"{key}={self} is empty: give the lowest value first, and then a higher one")
        if self.kind == "log" and low <= 0:
            raise ConfigError(f"{key}={self} must lie above 0, where logarithms exist: raise it, or use uniform(...)")

    def parsed(self, key: str, setting: Setting) -> Self:
        """Returns the range with each item as the setting's type, and refuses one that the setting cannot take."""
        if self.kind == "choice":
            return type(self)(self.kind, sweeps.distinct(key, (setting.parse(key, one) for one in self.items)).values)
        if setting.kind not in (int, float):
            raise ConfigError(f"{key} is no number, so it takes no {self.kind}(...): list its values in choice(...)")
        plain = dataclasses.replace(setting, rule=dataclasses.replace(setting.rule, or_else=None))
        found = type(self)(self.kind, tuple(plain.parse(key, item) for item in self.items))
        found._check_ends(key)
        return found

    def nearest(self, value: Any) -> Any:
        """Returns the value of the range that is nearest to this one, or the first if they are not numbers."""
        if self.kind == "choice" and value in self.items:
            return self.items[self.items.index(value)]
        if not all(isinstance(one, int | float) for one in (value, *self.items)):
            return self.items[0]
        if self.kind == "choice":
            return min(self.items, key=lambda item: abs(item - value))
        return min(max(value, self.items[0]), self.items[1])

    def moved(self, value: Any, share: float) -> Any:
        """Returns the value that lies this share of the range from `value`. It turns back at the range's ends."""
        start = self.nearest(value)
        if self.kind == "choice":
            place = self.items.index(start) + round(share * len(self.items))
            return self.items[min(max(place, 0), len(self.items) - 1)]
        low, high, here = map(math.log if self.kind == "log" else float, (*self.items, start))
        there = high - (high - low) * abs(1 - ((here - low) / (high - low) + share) % 2)
        found = math.exp(there) if self.kind == "log" else there
        return self.nearest(round(found) if isinstance(self.items[0], int) else found)

    def __str__(self) -> str:
        return f"{self.kind}({','.join(map(sweeps.typed, self.items))})"
