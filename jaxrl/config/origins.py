"""What a request remembers of the run folders that its settings came from."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from jaxrl.config import sweeps

_WRITTEN_BY_A_RUN = ("metrics.jsonl", "summary.json", "curves.png", "checkpoints", ".lock")


def holds_results(folder: Path) -> bool:
    """Whether a run wrote here. One entry such as `checkpoints` alone could be another program's."""
    has_checkpoint = any(next(folder.glob(f"checkpoints/{steps}/description"), None) for steps in ("*", "*/*"))
    return has_checkpoint or sum((folder / name).exists() for name in _WRITTEN_BY_A_RUN) >= 2


@dataclasses.dataclass(frozen=True)
class Origin:
    """A run that supplied settings. Every setting counts as the run's unless the user is known to have given it."""

    path: Path
    """The run's folder, or a copy of its config.yaml that lies elsewhere."""
    given: frozenset[str] = frozenset()

    @classmethod
    def of_config(cls, file: Path, has_format: bool, given: Iterable[str]) -> Self | None:
        """None for a config file of the user's own. A run's is known by its `format`, or by the files beside it."""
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
    machine: str = ""
    """The kind of machine that they were chosen on. Older runs do not say."""

    @classmethod
    def inferred(cls, values: Mapping[str, Any], pinned: Iterable[Mapping[str, Any]]) -> Self:
        """For a run that does not say: each setting that has the value which `auto` would have given it.

        `device: cpu` is taken as meant, since it works on every machine.
        """
        device = str(values.get("device", "auto"))
        settings = {"device"} if device in ("gpu", "tpu") else set()
        fastest = "simd" if device == "cpu" else "mjx"
        physics = [section.get("physics") for section in (values, *pinned)]
        if fastest in physics and not isinstance(values.get("physics"), sweeps.Sweep):
            settings.add("physics")
        return cls(frozenset(settings), device)

    def without(self, given: Iterable[str]) -> Self:
        return dataclasses.replace(self, settings=self.settings.difference(given))
