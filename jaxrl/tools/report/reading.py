"""Reads a run folder as members with their settings, metrics and scores. The run may be unfinished or resuming."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrl.config import paths, sources, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import literal
from jaxrl.config.merging import with_pinned
from jaxrl.config.parsing import PINNED
from jaxrl.storage import lines
from jaxrl.storage.folder import RunFolder
from jaxrl.tools.report import rows
from jaxrl.upgrades import summaries


@dataclasses.dataclass(eq=False)
class LoggedMember:
    folder: str
    seed: int
    values: sources.Flat  # It has every setting, swept or not.
    columns: rows.Columns
    status: str  # It is "ok" or "diverged".
    score: float | None = None
    number: int = 0
    cut: int = 0  # This many episodes of its score had not ended at the limit on their steps.
    nonfinite: int = 0  # This many episodes of its last evaluation blew up, which may have left it without a score.
    implied: sources.Flat = dataclasses.field(default_factory=dict)  # For settings that its run could not store.

    @property
    def steps(self) -> int:
        return int(self.columns["step"][-1]) if self.columns else 0


class Speed(NamedTuple):
    steps_per_second: float
    compile_seconds: float
    train_seconds: float
    wall_seconds: float


class LoggedRun(NamedTuple):
    name: str
    members: list[LoggedMember]
    state: str
    where: str = ""
    speed: Speed | None = None
    findings: list[tuple[str, ...]] | None = None  # Each is a severity, a message and a fix. None means not recorded.


def read(folder: RunFolder) -> LoggedRun:
    try:
        if not folder.holds_run or not any((folder.path / name).exists() for name in ("metrics.jsonl", "summary.json")):
            raise _no_run(folder)
        return _read(folder)
    except ConfigError:
        raise
    except OSError as error:
        raise ConfigError(f"cannot read {folder}: {error.strerror}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ConfigError(f"{folder} is damaged, or jaxrl did not write it ({error!r}): leave it out") from None


def _no_run(folder: RunFolder) -> ConfigError:
    if not folder.path.is_dir():
        return ConfigError(f"{folder} is not a folder: give the folder of a run")
    for pattern in ("*", "*/*"):
        if any(folder.path.glob(f"{pattern}/metrics.jsonl")):
            inside = f"{paths.quoted(folder.path)}/{pattern}"
            return ConfigError(f"{folder} is not a run, but has runs in it: did you mean `jaxrl report {inside}/`?")
    return ConfigError(f"{folder} holds no run: it has no {'metrics.jsonl' if folder.holds_run else 'config.yaml'}")


def _read(folder: RunFolder) -> LoggedRun:
    # A run writes its summary last, so this order never gives one that is newer than the config or the rows.
    summary = folder.summary() or {}
    file = sources.read(folder.path / "config.yaml")
    config, setups = sweeps.marked(_literals(file.values)), summary["populations"] if summary else []
    ends = [int(group.name.rpartition("-")[2]) for group in folder.path.glob("checkpoints/members-*-*[0-9]")]
    ends += [setup["members"][-1] for setup in setups]
    logged = rows.read(folder.path / "metrics.jsonl", sorted({end + 1 for end in ends}))
    if summary.get("steps") and not logged and any(lines.of(folder.path / lines.FILE)):
        raise ValueError("no line of metrics.jsonl has a member, a step and wall_seconds")
    planned = {number: setup["total_steps"] for setup in setups for number in setup["members"]}

    name, members, extended, implied = str(folder.path), [], False, file.implied
    for number, stored in enumerate(summary.get("members") or folder.members() or _unlisted(config, folder)):
        values = _values(config, stored["overrides"])
        score, status = stored.get("eval_return"), "diverged" if stored.get("status") == "diverged" else "ok"
        member = LoggedMember(name, int(stored["seed"]), values, logged.get(number, {}), status, number=number)
        member.nonfinite, member.implied = int(stored.get("eval_nonfinite", 0)), implied
        if values["total_steps"] > planned.get(number, math.inf):  # That score is of the shorter run.
            score, member.nonfinite, extended = None, 0, True
        if score is None and status == "ok" and member.steps >= values["total_steps"]:
            score = member.columns.get("eval/return", [None])[-1]
            logged_nonfinite = member.columns.get("eval/nonfinite_episodes", [math.nan])[-1]
            member.nonfinite = int(logged_nonfinite) if math.isfinite(logged_nonfinite) else member.nonfinite
        member.score = None if score is None or not math.isfinite(score) else float(score)
        member.cut = 0 if member.score is None else int(stored.get("eval_cut", 0))
        members.append(member)
    if not summary:
        return LoggedRun(name, members, "running or killed")

    speed = Speed(*(float(summary[key]) for key in Speed._fields))
    resumed = extended or any(columns["wall_seconds"][-1] > speed.wall_seconds + 1 for columns in logged.values())
    state = "resumed since this speed was recorded" if resumed else "stopped" if summary["interrupted"] else "finished"
    where = "; ".join(dict.fromkeys(_where(setup, summary["num_devices"]) for setup in setups))
    findings = summary["findings"] and [
        tuple(str(one[key]) for key in ("severity", "message", "fix")) for one in summary["findings"]
    ]
    return LoggedRun(name, members, state, where, speed, findings)


def _unlisted(config: Mapping[str, Any], folder: RunFolder) -> list[dict[str, Any]]:
    """Returns the members of a run that has no members.json."""
    if sweeps.count(config) == 1 and not isinstance(config["seed"], sweeps.Sweep):
        return [{"seed": config["seed"], "overrides": {}}]
    return summaries.members(config, str(folder))


def _values(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> sources.Flat:
    pinned = [_literals(sources.flatten(section)) for section in config.get(PINNED, ())]
    values = with_pinned({**config, **_literals(overrides), PINNED: pinned})
    # A sweep that is left is of the list as a whole, or of a setting that only another algorithm has.
    values = {key: value for key, value in values.items() if key == "seed" or not isinstance(value, sweeps.Sweep)}
    return {"env": str(values["env"]), "algo": str(values["algo"])} | values


def _literals(values: Mapping[str, Any]) -> sources.Flat:
    return {key: literal(value) for key, value in values.items()}


def _where(setup: Mapping[str, Any], devices: int) -> str:
    count = f" × {devices}" if devices > 1 else ""
    physics = f", physics {setup['physics']}" if setup["physics"] else ""
    note = f" ({setup['physics_note']})" if setup["physics_note"] else ""
    return f"{setup['device_kind']}{count}{physics}{note}"
