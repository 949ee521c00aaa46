"""How far members have got. Checkpoints store this as JSON, so a change here is a change of the format."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from jaxrl.storage.metrics import Window


@dataclasses.dataclass
class MemberRecord:
    """Of one member."""

    member: int
    seed: int
    overrides: dict[str, Any]
    steps: int = 0
    logged_steps: int = 0
    """Where its last row ends, and its `window` begins."""
    window: Window = dataclasses.field(default_factory=Window)
    nonfinite_steps: int = 0
    diverged: bool = False
    eval_return: float | None = None
    best_return: float | None = None
    best_step: int | None = None
    eval_cut: int = 0
    best_cut: int = 0
    """How many episodes of each of those two evaluations had not ended at the limit on their steps."""

    def summary(self) -> dict[str, Any]:
        scores = {"eval_return": self.eval_return, "best_return": self.best_return, "best_step": self.best_step}
        cut = {"eval_cut": self.eval_cut, "best_cut": self.best_cut}
        return {
            "seed": self.seed,
            "overrides": self.overrides,
            **scores,
            **{name: count for name, count in cut.items() if count},
            "status": "diverged" if self.diverged else "ok",
        }


@dataclasses.dataclass
class GroupRecord:
    """Of a batch: the members that train side by side."""

    outcomes: list[MemberRecord]
    batch_size: int = 1
    """The members in each full batch of this population."""
    num_devices: int = 1
    compile_seconds: float = 0.0
    train_seconds: float = 0.0
    wall_seconds: float = 0.0
    """Of the whole run."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        outcomes = [MemberRecord(**{**one, "window": Window(**one["window"])}) for one in stored["outcomes"]]
        return cls(**{**stored, "outcomes": outcomes})

    @property
    def steps(self) -> int:
        return max(outcome.steps for outcome in self.outcomes)

    @property
    def live(self) -> list[MemberRecord]:
        return [outcome for outcome in self.outcomes if not outcome.diverged]
