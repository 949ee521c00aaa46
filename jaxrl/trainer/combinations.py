"""Lists the combinations of settings that a sweep asks for, and sorts them by the compiled program that they need."""

import dataclasses
from typing import Any, NamedTuple

from jaxrl import configurable
from jaxrl.algorithms.base import Algorithm
from jaxrl.algorithms.schedules.schedule import Schedule
from jaxrl.config import expressions, options, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import Setting, literal, settings_of
from jaxrl.config.merging import PINNED_BY
from jaxrl.config.registry import ALGORITHMS
from jaxrl.config.request import Request
from jaxrl.config.sweeps import LISTED, Sweep
from jaxrl.envs import loading
from jaxrl.storage import trust

_KINDS = ("env", "algo")


class UserObjects(NamedTuple):
    """The objects that a caller gave in place of names. `listed` has those of each entry of a sweep's list."""

    env: Any = None
    algo: Any = None
    listed: tuple["UserObjects", ...] = ()


class Combination(NamedTuple):
    """One value for each swept setting, and the seeds to train it with."""

    overrides: dict[str, Any]
    seeds: tuple[int, ...]


class Alike(NamedTuple):
    """Combinations that differ only in traced settings. Their request lacks the settings of other algorithms."""

    request: Request
    objects: UserObjects
    combinations: list[Combination]


class Combinations:
    """Reads the swept values by the types that the envs and the algorithms declare, which imports those."""

    def __init__(self, request: Request, objects: UserObjects) -> None:
        for kind in _KINDS:
            if isinstance(request.values.get(kind), Sweep) and getattr(objects, kind) is not None:
                raise ConfigError(f"{kind} is given as an object, and swept too: remove one")
        self.request = request
        entries = sweeps.entries(request.values)
        self._objects = [_of_entry(objects, index, entry) for index, entry in enumerate(entries)]
        self._classes: dict[str, dict[tuple[str, int], Any]] = {kind: {} for kind in _KINDS}
        for entry, own in zip(entries, self._objects, strict=True):
            self._import(request.with_entry(entry), own)
        self._distinct_classes = {kind: list(dict.fromkeys(self._classes[kind].values())) for kind in _KINDS}
        values = {key: self._read(key, value) for key, value in request.values.items()}
        sweeps.check_list_and_grid(values)  # Only now is it known which commas make a sweep.
        if LISTED in values:
            values[LISTED] = _distinct(list(map(self._read_entry, _completed(request), self._objects)))
        sweeps.check_size(sweeps.count(values))
        self.request = dataclasses.replace(request, values=values)
        """The request, with its swept values parsed."""

    def by_program(self) -> list[Alike]:
        found: dict[str, Alike] = {}
        seen, values = set(), self.request.values
        for entry, objects in zip(sweeps.entries(values), self._objects, strict=True):
            seeds = self.request.with_entry(entry).seeds
            for chosen in sweeps.combinations(values):
                overrides = {key: value for key, value in entry.items() if key != "seed"} | chosen
                classes = {kind: self._class(kind, overrides, objects) for kind in _KINDS}
                foreign = self._foreign(classes["algo"])
                overrides = {key: value for key, value in overrides.items() if key in entry or key not in foreign}
                if (identity := repr((entry, overrides))) in seen:
                    continue
                seen.add(identity)
                static = {key: None if _is_traced(key, one, classes) else [one] for key, one in overrides.items()}
                makers = [None if isinstance(one, configurable.Configurable) else id(one) for one in objects[:2]]
                if (program := repr((sorted(static.items()), makers, list(map(id, classes.values()))))) not in found:
                    own = {key: value for key, value in values.items() if key not in foreign}
                    found[program] = Alike(dataclasses.replace(self.request, values=own), objects, [])
                found[program].combinations.append(Combination(overrides, seeds))
        return list(found.values())

    def declares(self, key: str) -> bool:
        """Returns whether the setting has a declared type, by which its text is read."""
        kind, _, name = key.partition(".")
        return not name or all(_declared(cls, name) for cls in self._owners(kind, name))

    def _import(self, request: Request, objects: UserObjects) -> None:
        trust.check(request, _KINDS)  # The other settings are final only once a population has chosen them.
        for kind, load in (("env", loading.declaration), ("algo", algo_class)):
            given = getattr(objects, kind)
            for name in sweeps.each(request.values.get(kind, "ppo")):
                self._classes[kind][name, id(given)] = load(name, given)

    def _class(self, kind: str, overrides: dict[str, Any], objects: UserObjects) -> Any:
        name = overrides.get(kind, sweeps.each(self.request.values.get(kind, "ppo"))[0])
        return self._classes[kind][name, id(getattr(objects, kind))]

    def _owners(self, kind: str, name: str) -> list[Any]:
        """Returns the classes that get a setting. Of the algorithms, those are the ones that have it, if any does."""
        classes = self._distinct_classes[kind]
        return [cls for cls in classes if kind == "algo" and _has(cls, name)] or classes

    def _foreign(self, cls: Any) -> set[str]:
        """Returns the keys of the settings that only the sweep's other algorithms have."""
        keys = [key for key in self.request.values if key.startswith("algo.") and not _has(cls, key.partition(".")[2])]
        return {key for key in keys if cls not in self._owners("algo", key.partition(".")[2])}

    def _read(self, key: str, value: Any) -> Any:
        """Turns a value with commas into a sweep, unless the setting takes free text, and parses a sweep's values.

        Where the setting's type is unknown, commas make a sweep only if none of the pieces is a word.
        """
        kind, _, name = key.partition(".")
        if kind not in _KINDS or not name:
            return value
        cls = self._owners(kind, name)[0]
        pieces = sweeps.split(value) if sweeps.has_commas(value) and not _takes_text(cls, name) else []
        if pieces and (_declared(cls, name) or not any(isinstance(literal(piece), str) for piece in pieces)):
            value = sweeps.of(key, value)
        if not isinstance(value, Sweep):
            return value
        return sweeps.distinct(key, (_parsed(key, one, cls) for one in value.values))

    def _read_entry(self, entry: dict[str, Any], objects: UserObjects) -> dict[str, Any]:
        return {
            key: _parsed(key, value, self._class(key.partition(".")[0], entry, objects)) if "." in key else value
            for key, value in entry.items()
        }


def algo_class(name: str, given: Any) -> Any:
    found = ALGORITHMS.load(name) if given is None else type(given)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise ConfigError(f"algo must be a name from `jaxrl list` or an Algorithm, not {given or name!r}")
    return found


def _completed(request: Request) -> list[dict[str, Any]]:
    """Returns the list's entries. If one names an env, an algorithm or a preset, all do: settings follow those."""
    usual = {"algo": "ppo", "preset": request.get("preset")} | request.values
    listed = sweeps.listed_keys(request.values)
    return [
        {key: usual.get(key) for key in PINNED_BY if key in listed} | entry for entry in sweeps.entries(request.values)
    ]


def _of_entry(objects: UserObjects, index: int, entry: dict[str, Any]) -> UserObjects:
    own = objects.listed[index] if objects.listed else UserObjects()
    return UserObjects(*(getattr(own if kind in entry else objects, kind) for kind in _KINDS))


def _distinct(entries: list[dict[str, Any]]) -> Sweep:
    """Refuses an entry that is repeated, because its members would pass for more evidence."""
    seen = set()
    for entry in entries:
        if (identity := repr(sorted(entry.items()))) in seen:
            raise ConfigError(f"{sweeps.typed(entry)} is in the sweep twice: remove one, or give each its own seed")
        seen.add(identity)
    return Sweep(tuple(entries))


def _declared(cls: Any, name: str) -> Setting | None:
    declares = isinstance(cls, type) and issubclass(cls, configurable.Configurable)
    return settings_of(cls).get(name) if declares else None


def _has(cls: Any, name: str) -> bool:
    return name.partition(".")[0] in options.escaped({field.name: 0 for field in dataclasses.fields(cls)}, ["name"])


def _takes_text(cls: Any, name: str) -> bool:
    if setting := _declared(cls, name):
        return setting.kind is str and not setting.rule.choices
    return options.takes_text(cls, name)


def _is_traced(key: str, value: Any, classes: dict[str, Any]) -> bool:
    kind, _, name = key.partition(".")
    setting = _declared(classes[kind], name) if name else None
    return bool(setting and setting.kind is float and value is not None and not isinstance(value, Schedule))


def _parsed(key: str, value: Any, cls: Any) -> Any:
    name = key.partition(".")[2]
    if expressions.is_expression(value) or isinstance(value, expressions.Exact):
        return value
    if setting := _declared(cls, name):
        return setting.parse(key, value)
    return str(value) if _takes_text(cls, name) else literal(value)
