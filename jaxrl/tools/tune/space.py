"""Settles which settings a search varies, and over what."""

from typing import Any

from jaxrl import configurable
from jaxrl.algorithms.schedules.schedule import Schedule
from jaxrl.config import preset
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import Setting, free_fields_of, settings_of
from jaxrl.config.ranges import Range
from jaxrl.config.request import family_of
from jaxrl.loop import dependence
from jaxrl.tools.tune.request import SEARCHABLE, SearchRequest
from jaxrl.trainer.plan import Population


class Space:
    """The algorithm's default ranges, less the settings that the user fixed, with the user's own ranges over them."""

    def __init__(self, asked: SearchRequest, start: Population) -> None:
        """`start` has the starting settings. This checks the ranges, and traces nothing."""
        self._asked, self._start = asked, start
        self._declared = {f"algo.{name}": one for name, one in settings_of(type(start.algo)).items()} | SEARCHABLE
        defaults = {}
        if asked.stored is None:
            family = family_of(type(start.algo)) or ""
            defaults = preset.read("search", "any", "", "cpu") | preset.read("search", family, "", "cpu")
        kept = {
            key: text for key, text in defaults.items() if key not in asked.fixed and type(self._at_start(key)) is float
        }
        wanted = {key: Range.read(key, text) for key, text in kept.items()} | asked.ranges
        self.ranges = {key: one.parsed(key, self._setting(key)) for key, one in wanted.items()}
        self.static = [key for key, one in self.ranges.items() if not self._is_traced(key, one)]
        """The settings whose values each need a compiled program of their own."""
        self._check_not_empty()

    def leave_out_unread(self) -> None:
        """Drops each default range whose setting the program never reads, and refuses such a range of the user's."""
        start = self._start
        for key in sorted(dependence.never_read(start.start(start.members[0]), start.device) & self.ranges.keys()):
            if key not in self._asked.ranges:
                del self.ranges[key]
            elif not self.static:  # Another program may read it.
                raise ConfigError(f"{key} has no effect with this env and these settings: remove its range")
        self._check_not_empty()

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

    def _is_traced(self, key: str, searched: Range) -> bool:
        has_schedule = any(isinstance(value, Schedule) for value in (self._at_start(key), *searched.items))
        return self._declared[key].kind is float and not has_schedule

    def _check_not_empty(self) -> None:
        if not self.ranges:
            raise ConfigError("every setting of the search is fixed: give one a range, such as algo.lr=log(1e-5,1e-2)")
