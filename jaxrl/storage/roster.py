"""The members of a run with their policies, and the choice of one."""

from typing import Any

from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import settings_of
from jaxrl.config.settings import CHECKPOINTS, OriginSettings
from jaxrl.storage import policies, ranking
from jaxrl.storage.checkpoint_files import Checkpoint
from jaxrl.storage.records import GroupRecord, MemberRecord


class NoPolicy(RuntimeError):
    """A member lacks the policy that was asked for."""


class Roster:
    def __init__(self) -> None:
        self.batches: dict[int, Checkpoint] = {}
        """By their first member, and without their states."""
        self.outcomes: dict[int, MemberRecord] = {}

    def add(self, batch: Checkpoint) -> None:
        self.batches[batch.books.outcomes[0].member] = Checkpoint(batch.books, batch.last, batch.best)
        self.outcomes.update({outcome.member: outcome for outcome in batch.books.outcomes})

    @property
    def books(self) -> list[GroupRecord]:
        return [self.batches[first].books for first in sorted(self.batches)]

    def choose(self, member: Any) -> int:
        """Checks a member's number. For None it is the first seed of the best setting."""
        outcomes = self.outcomes
        if member is None:
            return list(outcomes)[ranking.best_member([outcome.summary() for outcome in outcomes.values()])]
        if (number := settings_of(OriginSettings)["member"].parse("member", member)) not in outcomes:
            raise ConfigError(f"there is no member {number}: this run has trained members 0 to {max(outcomes)}")
        return int(number)

    def policy(self, checkpoint: str, member: int) -> Policy:
        first = max(first for first in self.batches if first <= member)
        batch = self.batches[first]
        outcome = batch.books.outcomes[member - first]
        who = f"member {member}" if len(self.batches) > 1 or len(batch.books.outcomes) > 1 else "the run"
        if checkpoint == "last" and outcome.diverged:
            other = ": use checkpoint=best" * (outcome.best_step is not None)
            raise NoPolicy(f"{who} diverged at step {outcome.steps:,}, so it has no last policy{other}")
        if checkpoint == "best" and outcome.best_step is None:
            other = ": use checkpoint=last" * (not outcome.diverged)
            raise NoPolicy(f"{who} was never evaluated, so it has no best policy{other}")
        return policies.one_of(batch.last if checkpoint == "last" else batch.best, member - first)


def check_checkpoint(checkpoint: Any) -> str:
    if checkpoint not in CHECKPOINTS:
        raise unknown("checkpoint", str(checkpoint), CHECKPOINTS)
    return str(checkpoint)
