"""What a run gives its caller: progress as it goes, and a result at the end."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import unknown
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
    """Valid until the callback returns: the next chunk reuses its memory."""


@dataclasses.dataclass(frozen=True)
class Result:
    summary: dict[str, Any]
    """The same as the run folder's summary.json."""
    metrics: dict[str, np.ndarray] = dataclasses.field(repr=False)
    """Each column of metrics.jsonl as [members, log points], with NaN for null."""
    state: TrainState = dataclasses.field(repr=False)
    _policies: dict[str, Policy | None] = dataclasses.field(repr=False)

    @property
    def diverged(self) -> bool:
        return bool(self.summary["members"][0]["status"] == "diverged")

    def policy(self, checkpoint: str = "last") -> Policy:
        """The `last` policy, or the `best` that was evaluated: call it with raw observations for its actions."""
        if checkpoint not in self._policies:
            raise unknown("checkpoint", str(checkpoint), self._policies)
        if (policy := self._policies[checkpoint]) is None:
            why = f"diverged at step {self.summary['steps']:,}" if checkpoint == "last" else "was never evaluated"
            raise RuntimeError(f"the run {why}, so it has no {checkpoint} policy")
        return jax.tree.map(jnp.asarray, policy)
