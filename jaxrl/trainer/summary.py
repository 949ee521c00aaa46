"""The contents of summary.json."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.config.sources import FORMAT
from jaxrl.machine.findings import Finding
from jaxrl.machine.hardware import versions
from jaxrl.storage import ranking
from jaxrl.storage.records import GroupRecord, MemberRecord


def summarize(
    setups: Sequence[Mapping[str, Any]],
    outcomes: Sequence[MemberRecord],
    record: Sequence[GroupRecord],
    findings: Sequence[Finding],
    unscored: bool,
) -> dict[str, Any]:
    """`setups` says for each population what ran where, and for how many `total_steps`.

    A run is `unscored` while a last evaluation is still to be made, and counts as interrupted until then.
    """
    shared = {key: value if all(one[key] == value for one in setups) else None for key, value in setups[0].items()}
    del shared["members"]
    planned = [setup["total_steps"] for setup in setups for _ in setup["members"]]
    members, train_seconds = [outcome.summary() for outcome in outcomes], sum(one.train_seconds for one in record)
    return {
        "format": FORMAT,
        "versions": versions(),
        **shared,
        "num_devices": max(one.num_devices for one in record),
        "steps": max(outcome.steps for outcome in outcomes),
        "interrupted": unscored
        or any(one.steps < total and not one.diverged for one, total in zip(outcomes, planned, strict=True)),
        "nonfinite_steps": sum(outcome.nonfinite_steps for outcome in outcomes),
        "compile_seconds": sum(one.compile_seconds for one in record),
        "train_seconds": train_seconds,
        "wall_seconds": max(one.wall_seconds for one in record),
        "steps_per_second": sum(outcome.steps for outcome in outcomes) / train_seconds if train_seconds else 0.0,
        "members": members,
        "groups": ranking.groups(members),
        "rankings": ranking.rankings(members),
        "findings": [finding._asdict() for finding in findings],
        "populations": [dict(setup) for setup in setups],
    }
