"""Records which settings came from a stored run. Those are trusted less than the user's own, and refused less."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Self

_WRITTEN_BY_A_RUN = ("metrics.jsonl", "summary.json", "curves.png", "checkpoints", ".lock")


@dataclasses.dataclass(frozen=True)
class Origin:
    """A run that supplied settings. Every setting counts as the run's unless the user is known to have given it."""

    path: Path  # This is the run's folder, or a copy of its config.yaml that lies elsewhere.
    given: frozenset[str] = frozenset()

    @classmethod
    def of_config(cls, file: Path, has_format: bool, given: Iterable[str]) -> Self | None:
        """Returns the run that wrote a config file, known by its `format` or the files beside it. A user's has none."""
        for place in (file, file.resolve()):
            folder, is_named_so = place.parent, place.name == "config.yaml"
            if has_format:  # In the current folder, with no results beside it, it is the user's own copy.
                in_run = holds_results(folder) or (is_named_so and folder.resolve() != Path.cwd())
            else:
                in_run = is_named_so and holds_results(folder)
            if in_run:
                return cls(folder, frozenset(given))
        return cls(file, frozenset(given)) if has_format else None


@dataclasses.dataclass(frozen=True)
class Automatic:
    """The settings of a stored run that were `auto`. Its config.yaml has what was chosen for them."""

    settings: frozenset[str]
    device: str
    machine: str = ""  # They were chosen on this kind of machine, if that is known.

    def without(self, keys: Iterable[str]) -> Self:
        """Returns the record once these settings have been given new values, which `auto` did not choose."""
        return dataclasses.replace(self, settings=self.settings.difference(keys))


def is_winner(file: Path) -> bool:
    """Returns whether a search wrote this config file. It holds every setting, as a run's config.yaml does."""
    return file.name == "best.yaml" and file.with_name("search.yaml").is_file()


def holds_results(folder: Path) -> bool:
    """Returns whether a run wrote here. One entry such as `checkpoints` alone could be another program's."""
    has_checkpoint = any(next(folder.glob(f"checkpoints/{steps}/description"), None) for steps in ("*", "*/*"))
    return has_checkpoint or sum((folder / name).exists() for name in _WRITTEN_BY_A_RUN) >= 2
