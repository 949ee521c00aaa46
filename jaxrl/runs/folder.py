"""Writes a run folder."""

import datetime
import json
import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from jaxrl.config.errors import ConfigError
from jaxrl.config.sources import FORMAT

if TYPE_CHECKING:
    from jaxrl.runs.result import Result

_CONTENTS = ("config.yaml", "metrics.jsonl", "summary.json", "curves.png", "checkpoints")


class _Dumper(yaml.SafeDumper):
    """An env's option that was given from Python as an object is stored as its description."""


_Dumper.add_multi_representer(object, lambda dumper, value: dumper.represent_data(_plain(value)))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Refuses a folder that holds a run or cannot be written. It creates nothing and imports no JAX."""
        self.path = Path(os.path.expanduser(path))  # noqa: PTH111  # Unlike Path's, it leaves an unknown ~name alone.
        try:
            if taken := [name for name in _CONTENTS if (self.path / name).exists()]:
                raise self._taken(taken[0])
            nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise ConfigError(f"cannot write to out={str(self.path)!r} ({error.strerror}): choose another") from None

    def begin(self, config: dict[str, Any]) -> None:
        """Claims the folder by creating config.yaml, which only one of several processes can do."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with (self.path / "config.yaml").open("x", encoding="utf-8") as file:
                yaml.dump({"format": FORMAT, **config}, file, _Dumper, sort_keys=False)
        except FileExistsError:
            raise self._taken("config.yaml") from None
        (self.path / "metrics.jsonl").touch()

    def log(self, row: dict[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, allow_nan=False) + "\n")

    def finish(self, result: "Result") -> None:
        """Writes the rest, the most precious first."""
        from jaxrl.runs import curves, policies

        summary = result.summary
        for checkpoint, step in {"last": summary["steps"], "best": summary["members"][0]["best_step"]}.items():
            if policy := result._policies[checkpoint]:
                policies.save(self.path, checkpoint, step, policy)
        (self.path / "summary.json").write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        title = f"{summary['env']}, {summary['algo']}, seed {summary['members'][0]['seed']}"
        curves.draw(self.path / "curves.png", title, result.metrics)

    def _taken(self, name: str) -> ConfigError:
        return ConfigError(f"out={str(self.path)!r} already holds a run (it has {name}): choose another folder")


def default_path(env: str, algo: str) -> Path:
    """runs/ENV-ALGO-TIME. The time has microseconds, so that runs which a script starts together do not meet."""
    return Path("runs", re.sub(r"[^\w.-]", "_", f"{env}-{algo}-{datetime.datetime.now():%Y%m%d-%H%M%S.%f}"))
