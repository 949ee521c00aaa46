"""The members of a run that have trained, with their records and policies, and the choice of one."""

from typing import Any

from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.fields import settings_of
from jaxrl.config.settings import CHECKPOINTS, OriginSettings
from jaxrl.scores import ranking
from jaxrl.storage import policies
from jaxrl.storage.checkpoint_files import Checkpoint
from jaxrl.storage.records import GroupRecord, MemberRecord


class NoPolicy(RuntimeError):
    """A member lacks the policy that was asked for."""


class TrainedMembers:
    def __init__(self) -> None:
        self.checkpoints: dict[int, Checkpoint] = {}
        """Each group's latest checkpoint, without its state, by the number of the group's first member."""
        self.records: dict[int, MemberRecord] = {}

    def add(self, group: Checkpoint) -> None:
        self.checkpoints[group.record.members[0].member] = Checkpoint(group.record, group.last, group.best)
        self.records.update({record.member: record for record in group.record.members})

    @property
    def group_records(self) -> list[GroupRecord]:
        return [self.checkpoints[first].record for first in sorted(self.checkpoints)]

    def choose(self, member: Any) -> int:
        """Returns the number that the user gave, checked, or for None that of the best setting's first seed."""
        records = self.records
        if member is None:
            return list(records)[ranking.best_member([record.summary() for record in records.values()])]
        if (number := settings_of(OriginSettings)["member"].parse("member", member)) not in records:
            raise ConfigError(f"there is no member {number}: this run has trained members 0 to {max(records)}")
        return int(number)

    def group_of(self, member: int) -> Checkpoint:
        return self.checkpoints[max(first for first in self.checkpoints if first <= member)]

    def policy(self, checkpoint: str, member: int) -> Policy:
        """Returns the member's `last` or `best` policy, or raises NoPolicy."""
        group, record = self.group_of(member), self.records[member]
        first = group.record.members[0].member
        who = f"member {member}" if len(self.records) > 1 else "the run"
        if checkpoint == "last" and record.diverged:
            other = "" if record.best_step is None else ": use checkpoint=best"
            raise NoPolicy(f"{who} diverged at step {record.steps:,}, so it has no last policy{other}")
        if checkpoint == "best" and record.best_step is None:
            other = "" if record.diverged else ": use checkpoint=last"
            why = "got no score from its evaluations" if record.eval_nonfinite else "was never evaluated"
            raise NoPolicy(f"{who} {why}, so it has no best policy{other}")
        return policies.one_of(group.last if checkpoint == "last" else group.best, member - first)


def check_checkpoint(checkpoint: Any) -> str:
    if checkpoint not in CHECKPOINTS:
        raise unknown("checkpoint", str(checkpoint), CHECKPOINTS)
    return str(checkpoint)
