"""Makes the contents of summary.json."""

from typing import Any

from jaxrl.config.settings import NO_TARGET
from jaxrl.machine.hardware import versions
from jaxrl.scores import ranking
from jaxrl.storage.members import TrainedMembers
from jaxrl.trainer.plan import Plan
from jaxrl.upgrades import FORMAT


def summarize(plan: Plan, trained: TrainedMembers) -> dict[str, Any]:
    records = [trained.records.get(member.number) or member.first_record() for member in plan.members]
    groups, setups = trained.group_records, [population.setup() for population in plan.populations]
    shared = {key: value if all(one[key] == value for one in setups) else None for key, value in setups[0].items()}
    del shared["members"]
    members, train_seconds = [one.summary() for one in records], sum(one.train_seconds for one in groups)
    arrived = [one for one in plan.populations if one.has_reached_target([records[own.number] for own in one.members])]
    # A run counts as interrupted until every member that is still training has had its last evaluation too.
    interrupted = any(
        record.steps < population.total_steps or (population.settings.eval_episodes and not record.is_evaluated)
        for population in plan.populations
        for record in (records[member.number] for member in population.members)
        if record.is_live and population not in arrived
    )
    target = {}
    if plan.populations[0].settings.target_return != NO_TARGET:
        for member, record in zip(members, records, strict=True):
            member["seconds_to_target"] = record.seconds_to_target
        times = [one.seconds_to_target for one in records if one.seconds_to_target is not None]
        target = {"seconds_to_target": max(times) if len(arrived) == len(plan.populations) else None}
    return {
        "format": FORMAT,
        "versions": versions(),
        **shared,
        "num_devices": max(one.num_devices for one in groups),
        "steps": max(one.steps for one in records),
        "interrupted": interrupted,
        "nonfinite_steps": sum(one.nonfinite_steps for one in records),
        "redone_steps": sum(one.redone_steps for one in groups),
        "compile_seconds": sum(one.compile_seconds for one in groups),
        "train_seconds": train_seconds,
        "wall_seconds": max(one.wall_seconds for one in groups),
        **target,
        "steps_per_second": sum(one.steps for one in records) / train_seconds if train_seconds else 0.0,
        "members": members,
        "groups": ranking.estimates(members),
        "rankings": ranking.rankings(members),
        "findings": [finding._asdict() for finding in plan.findings],
        "populations": setups,
    }
