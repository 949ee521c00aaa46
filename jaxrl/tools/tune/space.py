"""Settles which settings a search varies, and over what."""

import contextlib
import itertools
from collections.abc import Collection, Iterator
from typing import Any

from jaxrl import configurable
from jaxrl.algorithms.base import Algorithm
from jaxrl.config import preset
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import Setting, free_fields_of, settings_of
from jaxrl.config.ranges import Range
from jaxrl.config.request import section
from jaxrl.loop import dependence
from jaxrl.tools.tune.request import SEARCHABLE, SearchRequest
from jaxrl.trainer import idle
from jaxrl.trainer.plan import Population

_MOST_CORNERS, _MOST_TRACES = 2000, 16
"""A setting is looked up, or traced, beside at most this many combinations of the other ranges' ends and choices."""


class Space:
    """The algorithm's default ranges, less the settings that the user fixed, with the user's own ranges over them."""

    def __init__(self, asked: SearchRequest, start: Population) -> None:
        """`start` has the starting settings. This checks the ranges, and traces nothing."""
        self._asked, self._start = asked, start
        self._declared = {f"algo.{name}": one for name, one in settings_of(type(start.algo)).items()} | SEARCHABLE
        defaults = {}
        if asked.stored is None:
            family = preset.family_of(type(start.algo)) or ""
            defaults = preset.read("search", "any", "", "cpu") | preset.read("search", family, "", "cpu")
        kept = {
            key: text for key, text in defaults.items() if key not in asked.fixed and type(self._at_start(key)) is float
        }
        wanted = {key: Range.read(key, text) for key, text in kept.items()} | asked.ranges
        self.ranges = {key: one.parsed(key, self._setting(key)) for key, one in wanted.items()}
        if asked.stored is None:  # A stored search goes on with the ranges that it has.
            self._leave_out({key: reason for key in self.ranges if (reason := self._why_idle(key))})
        self.static = [key for key, one in self.ranges.items() if not all(type(item) is float for item in one.items)]
        """The settings whose values each need a compiled program of their own."""

    @property
    def not_traced_at_start(self) -> list[str]:
        """The settings whose ranges have only numbers, and which start as a schedule or as None."""
        return [key for key in self.ranges if key not in self.static and type(self._at_start(key)) is not float]

    def leave_out_unread(self) -> None:
        """Does for each range whose setting no program reads what is done for one that is declared idle."""
        if self._asked.stored is not None:
            return
        start, first = self._start, self._start.members[0]
        unread = dependence.never_read(start.start(first), start.device) & self.ranges.keys()
        # Each trace takes a second, so a default range is not looked for in the other programs.
        doubted = {key for key in unread if key in self._asked.ranges or self.why_idle_at_start(key)}
        unread -= doubted
        others = [*self.static, *self.not_traced_at_start]
        for count, algo in enumerate(self._corners(others, {}) if doubted and others else ()):
            if count == _MOST_TRACES or not doubted:
                doubted = set()
                break
            with contextlib.suppress(ConfigError):
                algo.check(start.spec)
                doubted &= dependence.never_read(start.start(first._replace(algo=algo)), start.device)
        self._leave_out(dict.fromkeys(sorted(unread | doubted), "with this env and these settings: remove its range"))

    def why_idle_at_start(self, key: str) -> str:
        return self._why_idle_in(self._start.algo, key)

    def gives_effect_to(self, key: str) -> bool:
        """Returns whether some trial may have a use for a fixed setting that the starting settings have none for."""
        return any(not self._why_idle_in(algo, key) for algo in self._corners(self.ranges, {}))

    def _leave_out(self, reasons: dict[str, str]) -> None:
        """Drops each default range of these, and refuses one of the user's."""
        for key, reason in reasons.items():
            if key in self._asked.ranges:
                raise ConfigError(f"{key}={self.ranges[key]} cannot be searched, since it has no effect {reason}")
            del self.ranges[key]
        if not self.ranges:
            raise ConfigError("every setting of the search is fixed: give one a range, such as algo.lr=log(1e-5,1e-2)")

    def _why_idle(self, key: str) -> str:
        """Returns why a range has no effect, whatever the other ranges give. A value such as 0 asks for none."""
        reason = ""
        for value in filter(None, self.ranges[key].items):
            for algo in self._corners(self.ranges.keys() - {key}, section("algo.", {key: value})):
                if not (reason := self._why_idle_in(algo, key)):
                    return ""
        return reason

    def _why_idle_in(self, algo: Algorithm, key: str) -> str:
        found = idle.in_algo(algo, self._start.spec) if key.startswith("algo.") else {}
        return found.get(key.removeprefix("algo."), "")

    def _corners(self, keys: Collection[str], own: dict[str, Any]) -> Iterator[Algorithm]:
        """Yields the algorithm with its `own` values, at each combination of these ranges' ends and choices."""
        ranges = section("algo.", {key: one.items for key, one in self.ranges.items() if key in keys})
        # The user's ranges are last, and so are the first to be varied.
        for values in itertools.islice(itertools.product(*ranges.values()), _MOST_CORNERS):
            with contextlib.suppress(ConfigError):
                yield self._start.algo.replace(**dict(zip(ranges, values, strict=True)), **own)

    @property
    def starting_values(self) -> dict[str, Any]:
        """The preset's value of each searched setting, which may lie outside its range."""
        return {key: self._at_start(key) for key in self.ranges}

    def _at_start(self, key: str) -> Any:
        kind, _, name = key.partition(".")
        if kind == "env":
            return self._declared[key].parse(key, self._asked.request.values.get(key, self._declared[key].default))
        return configurable.settings(self._start.algo)[name] if kind == "algo" else self._start.settings.num_envs

    def _setting(self, key: str) -> Setting:
        if key.removeprefix("algo.") in free_fields_of(type(self._start.algo)):
            raise ConfigError(f"{key} cannot be searched: only numbers, flags, text and lists of whole numbers can")
        if key not in self._declared:
            raise unknown("setting", key, self._declared)
        return self._declared[key]
