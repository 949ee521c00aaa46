"""What a run gives its caller: progress as it goes, and a result at the end."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.loop.state import TrainState
from jaxrl.storage.members import TrainedMembers, check_checkpoint


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a run has got. The callback is given one after each chunk of iterations."""

    step: int
    total_steps: int
    steps_per_second: float
    """The speed of all the members that are training, added up."""
    metrics: dict[str, Any]
    """The latest row of the log, or the mean of those members' latest rows. It is empty before the first."""
    state: TrainState = dataclasses.field(repr=False)
    """The training state. It is valid only until the callback returns, because the next chunk reuses its memory."""
    members: range = range(1)
    """The numbers of the members that are training side by side."""
    learning_steps_per_second: float | None = dataclasses.field(default=None, repr=False)
    """The speed without an off-policy warm-up. It is None until there has been a second of learning to measure."""


Callback = Callable[[Progress], object]


@dataclasses.dataclass(frozen=True)
class Result:
    summary: dict[str, Any]
    """The same contents as the run folder's summary.json."""
    metrics: dict[str, np.ndarray] = dataclasses.field(repr=False)
    """Each column of metrics.jsonl as [members, log points], with NaN for null."""
    state: TrainState = dataclasses.field(repr=False)
    """The final state of the group that trained last. In a population, every array has the member axis first."""
    _members: TrainedMembers = dataclasses.field(repr=False)

    @property
    def diverged(self) -> bool:
        """Whether every member diverged."""
        return all(member["status"] == "diverged" for member in self.summary["members"])

    def policy(self, checkpoint: str = "last", member: int | None = None) -> Policy:
        """Returns the `last` policy, or the `best` that was evaluated. Call it with raw observations for its actions.

        In a sweep it is that of `member`, by default the first seed of the best setting.
        """
        return self._members.policy(check_checkpoint(checkpoint), self._members.choose(member))
