"""The contents of summary.json."""

import dataclasses
import platform
from importlib import metadata
from typing import Any

import jaxrl
from jaxrl.config.sources import FORMAT


@dataclasses.dataclass
class Outcome:
    """How far a run has got."""

    steps: int = 0
    compile_seconds: float = 0.0
    train_seconds: float = 0.0
    nonfinite_steps: int = 0
    diverged: bool = False
    eval_return: float | None = None
    best_return: float | None = None
    best_step: int | None = None

    @property
    def steps_per_second(self) -> float:
        return self.steps / self.train_seconds if self.train_seconds else 0.0


def summarize(outcome: Outcome, setup: dict[str, Any], seed: int, wall_seconds: float) -> dict[str, Any]:
    """`setup` says what ran where, and for how many `total_steps`."""
    libraries = {name: metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "mujoco-mjx", "gymnasium")}
    status = "diverged" if outcome.diverged else "ok"
    scores = {"eval_return": outcome.eval_return, "best_return": outcome.best_return, "best_step": outcome.best_step}
    return {
        "format": FORMAT,
        "versions": {"jaxrl": jaxrl.__version__, "python": platform.python_version(), **libraries},
        **setup,
        "steps": outcome.steps,
        "interrupted": outcome.steps < setup["total_steps"] and not outcome.diverged,
        "nonfinite_steps": outcome.nonfinite_steps,
        "compile_seconds": outcome.compile_seconds,
        "train_seconds": outcome.train_seconds,
        "wall_seconds": wall_seconds,
        "steps_per_second": outcome.steps_per_second,
        "members": [{"seed": seed, "overrides": {}, **scores, "status": status}],
        "groups": [{"overrides": {}, "iqm": outcome.eval_return, "ci": None}],
    }
