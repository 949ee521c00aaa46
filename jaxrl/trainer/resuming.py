"""Checks that a stored run can go on as it is asked to. Nothing here writes."""

import json

import jax

from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.loop.state import came_later, stored
from jaxrl.storage import policies
from jaxrl.storage.checkpoint_files import Checkpoint
from jaxrl.storage.checkpoints import CheckpointFolder, checkpoint_folders
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.records import MemberRecord
from jaxrl.trainer import stored_config
from jaxrl.trainer.plan import Plan, Population


def request(given: Request, folder: RunFolder) -> Request:
    """The stored settings, with the given ones over them."""
    before = folder.request()
    wanted = given.over(before, folder.path)
    stored_config.check_names(before, wanted, folder)
    return wanted


def latest(plan: Plan, folder: RunFolder) -> list[tuple[CheckpointFolder, Checkpoint]]:
    """The last checkpoint, without its state, of each batch that has one."""
    changed = stored_config.changes(plan, folder)
    found = [
        (checkpoints, checkpoint)
        for checkpoints in checkpoint_folders(folder.path)
        if (checkpoint := checkpoints.latest())
    ]
    homes = {member.number: population for population in plan.populations for member in population.members}
    for checkpoints, checkpoint in found:
        record, planned = (
            checkpoint.record,
            [member.first_record() for member in plan.members[checkpoints.members.start : checkpoints.members.stop]],
        )
        if len(record.members) != len(planned) or not all(map(_same_member, record.members, planned)):
            raise ConfigError(
                f"cannot resume {folder}: {checkpoints.path} has other members than config.yaml describes"
            )
        population = homes[checkpoints.members[0]]
        if record.steps > population.total_steps:
            raise ConfigError(
                f"cannot resume {folder} with total_steps={population.settings.total_steps}: it has taken"
                f" {record.steps:,} steps already, so give at least that many"
            )
        if misfit := _misfit(checkpoint, population):
            causes = [stored_config.describe(key, *pair) for key, pair in changed.items() if "." in key]
            cause = f"with {', '.join(causes)}" if causes else "with this config.yaml, env and these library versions"
            raise ConfigError(
                f"cannot resume {folder} {cause}: that changes the shape of {misfit}. Leave it as it was, or start a"
                " new run with init_from=DIR"
            )
    return found


def _same_member(stored: MemberRecord, planned: MemberRecord) -> bool:
    before, now = stored.overrides, planned.overrides
    if stored.seed != planned.seed or not isinstance(before, dict) or before.keys() != now.keys():
        return False
    return all(stored_config.agree(key, before[key], now[key]) for key in now)


def _misfit(checkpoint: Checkpoint, population: Population) -> str | None:
    """The first part of the stored state that the population has no place for."""
    policy = population.shapes.agent.policy
    ours, theirs = (policies.describe(one) for one in (policy, checkpoint.last))
    for one in (ours, theirs):
        one["network"].pop("name", None)  # A user's class may move. The state's shapes tell if it is another.
    if json.dumps(ours) != json.dumps(theirs):
        return "the policy"
    members = [len(checkpoint.record.members)] * (len(population.members) > 1)
    wanted = {name: [*members, *_stored_shape(leaf)] for name, leaf in stored(population.shapes).items()}
    wanted = {name: shape for name, shape in wanted.items() if name in checkpoint.shapes or not came_later(name)}
    names = wanted | checkpoint.shapes if checkpoint.shapes else ()
    return next((f"the state's {name}" for name in names if wanted.get(name) != checkpoint.shapes.get(name)), None)


def _stored_shape(leaf: jax.ShapeDtypeStruct) -> tuple[int, ...]:
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return (jax.eval_shape(jax.random.key_data, leaf) if is_key else leaf).shape
