"""Copies the log's rows to TensorBoard or Weights & Biases. A logger that fails is dropped, with one warning."""

import contextlib
import re
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl.config import extras
from jaxrl.config.errors import ConfigError
from jaxrl.storage import files
from jaxrl.storage.metrics import Row


class TensorBoard:
    """Writes one member's event file. It replaces that of an earlier launch, whose last rows a resume may take back."""

    def __init__(self, folder: Path, member: str, config: Mapping[str, Any]) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog

        home = folder / "tensorboard" / member
        home.mkdir(parents=True, exist_ok=True)
        for earlier in home.glob("events.out.tfevents.*"):
            if re.fullmatch(r"events\.out\.tfevents\.\d+", earlier.name):  # Other programs add the host's name.
                earlier.unlink()
        self._file = home / f"events.out.tfevents.{time.time_ns()}"
        self._write(file_version="brain.Event:2")
        self._write(session_log={"status": SessionLog.START})  # A TensorBoard that is open forgets the earlier file.

    def add(self, row: Row) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in _scalars(row).items()]
        self._write(step=row["step"], summary={"value": values})

    def close(self) -> None:
        """Does nothing. No file is held open, because a sweep may have thousands."""

    def _write(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with files.appending(self._file) as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


class WandB:
    """Writes a W&B run for one member and launch. W&B's own environment variables choose the project and the mode."""

    def __init__(self, folder: Path, member: str, config: Mapping[str, Any]) -> None:
        import wandb

        group = folder.resolve().name
        self._run = wandb.init(
            dir=folder,
            group=group,
            name=f"{group} {member}".strip(),
            config=dict(config),
            reinit="create_new",
            settings=wandb.Settings(console="off", quiet=True),
        )

    def add(self, row: Row) -> None:
        self._run.log(_scalars(row), step=row["step"], commit=True)

    def close(self) -> None:
        self._run.finish()


_LOGGERS: dict[str, Any] = {"tensorboard": TensorBoard, "wandb": WandB}


class Loggers:
    """The loggers that `log=` has chosen for one run. Making this refuses any that cannot work."""

    def __init__(self, chosen: str, folder: Path | None) -> None:
        self._open: dict[str, dict[int, Any]] = {name: {} for name in _LOGGERS if name in chosen.split(",")}
        self._failed: set[str] = set()
        self._folder = folder
        for name in self._open:
            extras.require(name, f"log={name}")
            if folder is None:
                raise ConfigError(f"log={name} writes in the run folder: give one, with run(out=DIR)")
            # W&B takes a hidden folder if there is one, and a sweep has a folder for each member.
            for home in (folder / name, folder / f".{name}", *(folder / name).glob("member-*")):
                files.check_own(home, folder=True)

    @contextlib.contextmanager
    def following(self, configs: Mapping[int, Mapping[str, Any]], is_sweep: bool) -> Iterator[None]:
        """Opens each logger for each of these members, given with its settings, and closes them all on leaving."""
        try:
            for name, loggers in self._open.items():
                for member, config in configs.items():
                    if name not in self._failed:
                        with self._guard(name):
                            loggers[member] = _LOGGERS[name](
                                self._folder, f"member-{member}" if is_sweep else "", config
                            )
            yield
        finally:
            for name, loggers in self._open.items():
                while loggers:
                    with self._guard(name):
                        loggers.popitem()[1].close()

    def add(self, row: Row) -> None:
        for name, loggers in self._open.items():
            if name not in self._failed and row["member"] in loggers:
                with self._guard(name):
                    loggers[row["member"]].add(row)

    @contextlib.contextmanager
    def _guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if name not in self._failed:
                self._failed.add(name)
                cause = f"{type(error).__name__}: {error}"
                warnings.warn(f"log={name} failed ({cause}): the run goes on, with metrics.jsonl", stacklevel=1)


def _scalars(row: Row) -> dict[str, float]:
    return {name: value for name, value in row.items() if value is not None and name not in ("member", "step")}
