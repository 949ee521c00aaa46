"""What is known of each member and group. Checkpoints store these as JSON, so a new key is a change of the format."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from jaxrl.config import sweeps
from jaxrl.storage.metrics import Row, Window


@dataclasses.dataclass
class MemberRecord:
    """How far one member has trained, and what it has scored."""

    member: int
    seed: int
    overrides: dict[str, Any]
    steps: int = 0
    logged_steps: int = 0
    """The step at which the member's last row of the log ends, and its `window` begins."""
    window: Window = dataclasses.field(default_factory=Window)
    nonfinite_steps: int = 0
    diverged: bool = False
    eval_return: float | None = None
    best_return: float | None = None
    best_step: int | None = None
    eval_cut: int = 0
    best_cut: int = 0
    """This and `eval_cut` count the episodes of the best and of the last evaluation that the step limit cut short."""
    eval_nonfinite: int | None = 0
    best_nonfinite: int = 0
    """This and `eval_nonfinite` count their episodes that blew up. None marks scores taken by other rules."""
    seconds_to_target: float | None = None
    """The wall time at the evaluation that reached `target_return`. The member has held still since."""
    schedule: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    """With PBT, the stages that its weights have trained through, each with a `step`, a `member` and `settings`."""

    @property
    def reached_target(self) -> bool:
        return self.seconds_to_target is not None

    @property
    def is_evaluated(self) -> bool:
        """Whether its last policy has been evaluated. Episodes that blew up may have left that without a score."""
        return self.eval_return is not None or bool(self.eval_nonfinite)

    @property
    def is_live(self) -> bool:
        return not (self.diverged or self.reached_target)

    @property
    def settings(self) -> dict[str, float]:
        """The present values of the settings that PBT changes."""
        return dict(self.schedule[-1]["settings"]) if self.schedule else {}

    @property
    def label(self) -> str:
        """The settings that tell this member from the others, such as `algo.lr=0.01 seed=3`."""
        return sweeps.label({**self.overrides, **self.settings, "seed": self.seed})

    def open_row(self, wall_seconds: float) -> Row:
        """Returns the row of the iterations since the last, with the settings that PBT gave them."""
        row = self.window.row(self.member, self.steps, wall_seconds)
        if self.schedule:
            row["pbt/parent"] = self.schedule[-2:][0]["member"]
        return row | {f"pbt/{key}": value for key, value in self.settings.items()}

    def summary(self) -> dict[str, Any]:
        """Returns the member's entry in summary.json."""
        found = {key: getattr(self, key) for key in ("seed", "overrides", "eval_return", "best_return", "best_step")}
        found |= {key: count for key in ("eval_cut", "best_cut", "best_nonfinite") if (count := getattr(self, key))}
        if self.eval_nonfinite is not None:
            found["eval_nonfinite"] = self.eval_nonfinite
        if self.schedule:
            found |= {"settings": self.settings, "schedule": self.schedule}
        return found | {"status": "diverged" if self.diverged else "ok"}


@dataclasses.dataclass
class GroupRecord:
    """The records of the members that train side by side, and the time that they have taken."""

    members: list[MemberRecord]
    group_size: int = 1
    """How many members each group of this population has, except perhaps the last."""
    num_devices: int = 1
    compile_seconds: float = 0.0
    train_seconds: float = 0.0
    wall_seconds: float = 0.0
    """The time since the whole run began, and not only this group."""
    redone_steps: int = 0
    """This many of its env steps in this process were past the vector physics, and were redone in C MuJoCo."""
    models: list[dict[str, list[float]]] | None = None
    """The fingerprint of each MuJoCo model in the env that it last trained on, if that is known."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        members = [MemberRecord(**{**one, "window": Window(**one["window"])}) for one in stored["members"]]
        return cls(**{**stored, "members": members})

    @property
    def steps(self) -> int:
        return max(member.steps for member in self.members)

    @property
    def live(self) -> list[MemberRecord]:
        """The members that have neither diverged nor reached the target."""
        return [member for member in self.members if member.is_live]
