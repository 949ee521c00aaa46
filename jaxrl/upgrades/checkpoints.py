"""Upgrades a checkpoint: where its files are, its description, and its policies."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError
from jaxrl.envs.actions import NO_BOUND
from jaxrl.networks.policy_network import MASK
from jaxrl.upgrades import import_paths
from jaxrl.upgrades.settings import MASKING

_RENAMED = {"outcomes": "members", "batch_size": "group_size"}
"""Up to format 4, a group's record was stored as `books`, with these keys."""


def kept_apart(folder: Path, wanted: str, has_others: bool) -> str | None:
    """Returns the name of the checkpoint that holds the `wanted` policy, if the latest does not.

    Format 1 keeps the best policy as a checkpoint of its own, and that is the only one of a run that diverged.
    """
    if not (folder / "best").is_dir():
        return None
    if wanted == "last" and not has_others:
        raise ConfigError(f"{str(folder.parent)!r} has no last policy, because it diverged: use checkpoint=best")
    return "best" if wanted == "best" else None


def item_name(name: str, format_: int) -> str:
    """Returns the name under which an item is stored. In format 1, the one policy stands for the best one too."""
    return "policy" if format_ == 1 else name


@contextlib.contextmanager
def with_index(path: Path, name: str) -> Iterator[Path]:
    """Yields a checkpoint's path, or that of a copy in which the item `name` has its top index.

    Format 2 left an item without one if Orbax misread the path. The arrays are all there, with an index of their own
    one folder down, so the copy has that folder on top.
    """
    item, arrays = path / name, path / name / "ocdbt.process_0"
    if (item / "manifest.ocdbt").exists() or not (arrays / "manifest.ocdbt").exists():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="jaxrl-") as home:
        copy = Path(home, path.name)
        shutil.copytree(arrays, copy / name, symlinks=True)
        for part in ("_CHECKPOINT_METADATA", f"{name}/_METADATA"):
            shutil.copy(path / part, copy / part, follow_symlinks=False)
        yield copy


def description(stored: dict[str, Any], format_: int, name: str) -> dict[str, Any]:
    """Returns the description of the checkpoint with this `name`, with today's entries."""
    if format_ >= 5:
        return stored
    found = {"integer_type": None, "masked_choices": [], "only_capped": False} | import_paths.upgraded(stored)
    if format_ == 1:  # It has one policy, and says nothing of its member.
        best_step = found["step"] if name == "best" else None
        member = {"member": 0, "seed": 0, "overrides": {}, "steps": found["step"], "best_step": best_step}
        books: dict[str, Any] = {"outcomes": [member | {"window": {"totals": {}}}]}
        found |= {"member_axis": False, "state": [], "checksums": {}, "books": books}
        if found["network"]["kind"] == "custom":
            found["network"].setdefault("name", "")
    if format_ <= 3:  # Episodes that blew up were not told from whole ones, and a return may be a normalised one.
        for member in found["books"]["outcomes"]:
            member["eval_nonfinite"] = None
            member["window"]["totals"] |= {"whole/episodes": 0.0, "whole/return_sum": 0.0}
    return found | {"record": {_RENAMED.get(key, key): value for key, value in found["books"].items()}}


def policy(stored: Policy, format_: int) -> Policy:
    """Up to format 2, actions were stretched even over bounds that stand for none."""
    to_env = stored.to_env
    if format_ <= 2 and to_env.kind == "scale" and max(-np.min(to_env.low), np.max(to_env.high)) >= NO_BOUND:
        return stored.replace(to_env=to_env.replace(kind="clip"))
    return stored


def settings_shown_by(policies: Iterable[Policy], format_: int) -> dict[str, Any]:
    """Returns the settings that a run's policies were trained with, where its config.yaml of this format is wrong.

    Format 3 passed over a mask that did not fit the actions, which a new run refuses.
    """
    if format_ != 3:
        return {}
    seeing = [one for one in policies if any(part.path[:1] == (MASK,) for part in one.layout.parts)]
    passed_over = any(one.to_env.kind == "count" for one in seeing) and not any(one.masked_choices for one in seeing)
    return {MASKING: False} if passed_over else {}
