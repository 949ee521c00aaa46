"""Checks and locks a run folder, and reads and writes its config and summary. Importing this imports no JAX."""

import contextlib
import datetime
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from jaxrl.config import paths, sources
from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.storage import aliases, files, writers
from jaxrl.storage.files import check_own, replace
from jaxrl.upgrades import FORMAT, checked_format, import_paths, summaries
from jaxrl.upgrades.settings import check_resumable

CHECKPOINTS, MEMBERS, MEMBERS_TABLE = "checkpoints", "members.json", "members.csv"
SEARCH = "search.yaml"
"""A folder with this file holds a search of `jaxrl tune`, and no run."""
MAX_SUMMARY_SIZE = 2**28  # In bytes.
_CONTENTS = ("config.yaml", "metrics.jsonl", "summary.json", "curves.png", CHECKPOINTS, SEARCH)
_WRITTEN_IN_PLACE = ("metrics.jsonl", "metrics.superseded.jsonl", writers.LOCK)
_ROOM_FOR_A_CHECKPOINT = "x" * 150
"""This is about as long as the longest path in a run folder. Windows may limit a whole path to 260 characters."""


class _Dumper(yaml.SafeDumper):
    """Writes a value out each time that it occurs, so that a reader meets no anchors."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


class RunFolder:
    """The folder of one run. It need not exist, and making this object writes nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = paths.local(path)

    def __str__(self) -> str:
        return repr(str(self.path))

    @property
    def holds_run(self) -> bool:
        return os.path.isfile(self.path / "config.yaml")  # noqa: PTH113  # Unlike Path's, it never raises.

    @property
    def holds_search(self) -> bool:
        return os.path.isfile(self.path / SEARCH)  # noqa: PTH113

    def refuse_search(self) -> None:
        """Raises ConfigError if the folder that was given for a run holds a search."""
        if self.holds_search:
            config = paths.word("config", self.path / "best.yaml")
            raise ConfigError(
                f"{self} holds a search, which keeps no policy: train its winner with jaxrl train {config}"
            )

    def check(self, new: bool) -> None:
        """Refuses a folder that cannot be written, or that holds anything of a run if this one is `new`."""
        if new and (taken := [name for name in _CONTENTS if os.path.lexists(self.path / name)]):
            fix = "choose another folder"
            if self.holds_run or self.holds_search:
                fix += ", or add resume=auto to go on with it"
            kind = "search" if self.holds_search else "run"
            raise ConfigError(f"out={self} already holds a {kind} (it has {taken[0]}): {fix}")
        try:
            files.check_writable(self.path / _ROOM_FOR_A_CHECKPOINT)
        except OSError as error:
            raise ConfigError(f"cannot write to out={self} ({error.strerror}): choose another") from None
        for name in _WRITTEN_IN_PLACE:
            files.check_own(self.path / name)
        files.check_own(self.path / CHECKPOINTS, folder=True)
        for group in (self.path / CHECKPOINTS).glob("members-*[0-9]"):
            files.check_own(group, folder=True)
        with aliases.plain(self.path):
            pass

    def check_free(self, *names: str) -> None:
        """Refuses to write over files of the user's that have these names."""
        for name in [name for name in names if os.path.lexists(self.path / name)]:
            raise ConfigError(f"out={self} already has a {name}, which would be replaced: move it, or choose another")

    def check_resumable(self) -> None:
        self.request()
        if not (config := sources.read(self.path / "config.yaml")).has_format:
            raise ConfigError(
                f"{self} holds no run: its config.yaml is not one that a run wrote. Choose another folder"
            )
        check_resumable(self.path, config.format)
        self.check(new=False)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder if need be, and keeps other writers out of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with writers.alone_in(self.path):
            yield

    def request(self) -> Request:
        """Returns the settings that the run was last started with."""
        self.refuse_search()
        if not self.holds_run:
            raise ConfigError(f"{self} holds no run: it has no config.yaml")
        return Request.read({}, self.path / "config.yaml")

    def write_config(self, config: Mapping[str, Any]) -> None:
        replace(self.path / "config.yaml", config_text(config))

    def keep_files(self, contents: Mapping[str, bytes]) -> None:
        """Writes the copies of an env's files, each at its place in a folder of the run."""
        for place, content in contents.items():
            check_own((self.path / place).parent, folder=True)
            (self.path / place).parent.mkdir(exist_ok=True)
            replace(self.path / place, content)

    def summary(self) -> Any:
        """Returns the contents of summary.json, or None if that is missing or is not JSON."""
        if not isinstance(summary := self._json("summary.json"), dict):
            return summary
        try:
            format_ = checked_format(summary.get("format", FORMAT))
        except ConfigError as error:
            raise ConfigError(f"the summary.json of {self}: {error}") from None
        if self.holds_search:
            return summaries.of_search(summary, format_, sources.read(self.path / SEARCH).values)
        return summaries.of_run(summary, format_)

    def members(self) -> Any:
        """Returns each member's `seed` and `overrides`, which a sweep writes as it begins, or else None."""
        return import_paths.upgraded((self._json(MEMBERS) or {}).get("members"))

    def write_members(self, members: Iterable[Mapping[str, Any]]) -> None:
        listed = [{"seed": member["seed"], "overrides": member["overrides"]} for member in members]
        replace(self.path / MEMBERS, json.dumps({"format": FORMAT, "members": listed}) + "\n")

    def _json(self, name: str) -> Any:
        file = self.path / name
        if not file.is_file():
            return None
        if file.stat().st_size > MAX_SUMMARY_SIZE:
            raise ConfigError(f"{str(file)!r} has more than {MAX_SUMMARY_SIZE:,} bytes, which no run writes: remove it")
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(file.read_bytes())

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        replace(self.path / "summary.json", json.dumps(summary, indent=2, allow_nan=False) + "\n")


def config_text(config: Mapping[str, Any]) -> str:
    return yaml.dump({"format": FORMAT, **config}, None, _Dumper, sort_keys=False)


def destination(request: Request, out: str | os.PathLike[str] | None) -> RunFolder | None:
    """Returns the folder that a run will write, from `out` and `resume`, and refuses one that it cannot use."""
    resume = request.get("resume")
    paths.local(request.get("init_from"))
    folder = named_folder(resume, out, "run")
    if folder and resume and (resume != "auto" or folder.holds_run):
        folder.check_resumable()
    elif folder:
        folder.check(new=True)
    return folder


def named_folder(resume: str, out: str | os.PathLike[str] | None, kind: str) -> RunFolder | None:
    """Returns the folder that `resume` and `out` name together. `kind` is what errors call it: a run or a search."""
    folder = None if out is None else RunFolder(out)
    if resume == "auto" and folder is None:
        raise ConfigError(f"resume=auto goes on with the {kind} in `out`, and none is given: add out=DIR")
    if resume in ("", "auto"):
        return folder
    if folder and folder.path.resolve() != RunFolder(resume).path.resolve():
        raise ConfigError(f"a resumed {kind} stays in its folder: remove `out`, or copy the folder and resume the copy")
    return RunFolder(resume)


def default_path(env: str, algo: str) -> Path:
    """Returns runs/ENV-ALGO-TIME. The time has microseconds, so that runs which start together do not collide."""
    return Path("runs", re.sub(r"[^\w.-]", "_", f"{env}-{algo}-{datetime.datetime.now():%Y%m%d-%H%M%S.%f}"))
