"""What a run gives its caller: progress as it goes, and a result at the end."""

import dataclasses
from typing import Any

import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.training.state import TrainState


@dataclasses.dataclass(frozen=True)
class Progress:
    """Passed to the callback after each chunk of iterations."""

    step: int
    total_steps: int
    steps_per_second: float
    metrics: dict[str, Any]
    """The latest row of the log; empty before the first."""
    state: TrainState = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Result:
    summary: dict[str, Any]
    """The same as the run folder's summary.json."""
    metrics: dict[str, np.ndarray] = dataclasses.field(repr=False)
    """Each column of metrics.jsonl as [members, log points], with NaN for null."""
    state: TrainState = dataclasses.field(repr=False)

    @property
    def diverged(self) -> bool:
        return bool(self.summary["members"][0]["status"] == "diverged")

    def policy(self) -> Policy:
        """The trained policy: call it with raw observations for deterministic actions."""
        if self.diverged:
            raise RuntimeError(f"the run diverged at step {self.summary['steps']:,}, so it has no policy")
        return self.state.agent.policy
