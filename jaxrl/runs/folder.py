"""A run folder: who may write it, and its plain files. Importing this imports no JAX."""

import contextlib
import datetime
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import yaml

from jaxrl.config import references, sources
from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request

_CONTENTS = ("config.yaml", "metrics.jsonl", "summary.json", "curves.png", "checkpoints")


class _Dumper(yaml.SafeDumper):
    """An env's option that was given from Python as an object is stored as its description."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_multi_representer(object, lambda dumper, value: dumper.represent_data(plain(value)))


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return references.spell(value) if callable(value) else str(value)


class RunFolder:
    """Making one creates nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path))  # noqa: PTH111  # Unlike Path's, it leaves an unknown ~name alone.

    def __str__(self) -> str:
        return repr(str(self.path))

    @property
    def holds_run(self) -> bool:
        return os.path.isfile(self.path / "config.yaml")  # noqa: PTH113  # Unlike Path's, it never raises.

    def check(self, new: bool) -> None:
        """Refuses a folder that cannot be written, or that holds anything of a run if this one is `new`."""
        try:
            if new and (taken := [name for name in _CONTENTS if (self.path / name).exists()]):
                fix = "choose another folder" + ", or add resume=auto to go on with it" * self.holds_run
                raise ConfigError(f"out={self} already holds a run (it has {taken[0]}): {fix}")
            nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise ConfigError(f"cannot write to out={self} ({error.strerror}): choose another") from None

    def check_resumable(self) -> None:
        self.request()
        stored = yaml.load((self.path / "config.yaml").read_bytes(), yaml.BaseLoader).get("format")
        if stored is None:
            raise ConfigError(
                f"{self} holds no run: its config.yaml is not one that a run wrote. Choose another folder"
            )
        if stored == "1":
            raise ConfigError(
                f"{self} has format 1, which stores policies and no training state: start a new run from its policy"
                f" with config={self.path / 'config.yaml'} init_from={self.path}"
            )
        self.check(new=False)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. The system holds the lock, so it ends with the process, however that ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ConfigError(f"another process is writing {self}: wait for it, stop it, or choose another") from None
        with held:
            yield

    def request(self) -> Request:
        """The settings that the run was last started with."""
        if not self.holds_run:
            raise ConfigError(f"{self} holds no run: it has no config.yaml")
        return Request.read({}, self.path / "config.yaml")

    def write_config(self, config: Mapping[str, Any]) -> None:
        replace(self.path / "config.yaml", config_text(config))

    def summary(self) -> Any:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return json.loads((self.path / "summary.json").read_bytes())

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        replace(self.path / "summary.json", json.dumps(summary, indent=2, allow_nan=False) + "\n")


def config_text(config: Mapping[str, Any]) -> str:
    return yaml.dump({"format": sources.FORMAT, **config}, None, _Dumper, sort_keys=False)


def replace(path: Path, contents: str | bytes) -> None:
    """Writes a file whole or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            file.write(contents.encode() if isinstance(contents, str) else contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def destination(request: Request, out: str | os.PathLike[str] | None) -> RunFolder | None:
    """The folder that a run writes, checked."""
    resume, folder = request.get("resume"), None if out is None else RunFolder(out)
    if resume == "auto" and folder is None:
        raise ConfigError("resume=auto goes on with the run in `out`, and none is given: add out=DIR")
    if resume not in ("", "auto"):
        if folder and folder.path.resolve() != RunFolder(resume).path.resolve():
            raise ConfigError("a resumed run stays in its folder: remove `out`, or copy the folder and resume the copy")
        folder = RunFolder(resume)
    if folder and resume and (resume != "auto" or folder.holds_run):
        folder.check_resumable()
    elif folder:
        folder.check(new=True)
    return folder


def default_path(env: str, algo: str) -> Path:
    """runs/ENV-ALGO-TIME. The time has microseconds, so that runs which a script starts together do not meet."""
    return Path("runs", re.sub(r"[^\w.-]", "_", f"{env}-{algo}-{datetime.datetime.now():%Y%m%d-%H%M%S.%f}"))
