"""What a run gives its caller: progress as it goes, and a result at the end."""

import dataclasses
from typing import Any

import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.loop.state import TrainState
from jaxrl.storage.members import TrainedMembers, check_checkpoint


@dataclasses.dataclass(frozen=True)
class Progress:
    """Passed to the callback after each chunk of iterations."""

    step: int
    total_steps: int
    steps_per_second: float
    """Of all the members that are training."""
    metrics: dict[str, Any]
    """The latest row of the log, or the mean of those members' latest rows; empty before the first."""
    state: TrainState = dataclasses.field(repr=False)
    """Valid until the callback returns: the next chunk reuses its memory."""
    members: range = range(1)
    """Those that are training side by side."""
    _full_speed: float | None = dataclasses.field(default=None, repr=False)
    """Steps per second after any warm-up, once there has been a second of them."""


@dataclasses.dataclass(frozen=True)
class Result:
    summary: dict[str, Any]
    """The same as the run folder's summary.json."""
    metrics: dict[str, np.ndarray] = dataclasses.field(repr=False)
    """Each column of metrics.jsonl as [members, log points], with NaN for null."""
    state: TrainState = dataclasses.field(repr=False)
    """Of the members that trained last. A population's has the member axis first."""
    _members: TrainedMembers = dataclasses.field(repr=False)

    @property
    def diverged(self) -> bool:
        """Whether every member did."""
        return all(member["status"] == "diverged" for member in self.summary["members"])

    def policy(self, checkpoint: str = "last", member: int | None = None) -> Policy:
        """The `last` policy, or the `best` that was evaluated: call it with raw observations for its actions.

        Of a sweep it gives that of `member`, by default the first seed of the best setting.
        """
        return self._members.policy(check_checkpoint(checkpoint), self._members.choose(member))
