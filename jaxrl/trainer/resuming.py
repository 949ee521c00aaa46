"""Checks that a stored run can go on as it is asked to. Nothing here writes."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from jaxrl.config import paths
from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.loop.state import stored
from jaxrl.storage import lines, policies
from jaxrl.storage.checkpoint_files import Checkpoint
from jaxrl.storage.checkpoints import CheckpointFolder, checkpoint_folders, has_state
from jaxrl.storage.folder import CHECKPOINTS, RunFolder
from jaxrl.storage.records import MemberRecord
from jaxrl.trainer import stored_config
from jaxrl.trainer.plan import Plan, Population
from jaxrl.upgrades import OLDEST_FORMAT, states
from jaxrl.upgrades.checkpoints import settings_shown_by


def request(given: Request, folder: RunFolder | None) -> Request:
    """Returns the given settings, over those that are stored in `folder` if the run resumes one."""
    if folder is None:
        return given
    before = folder.request()
    found = (checkpoint.last for one in checkpoint_folders(folder.path) if (checkpoint := one.latest()))
    before = before.overridden(settings_shown_by(found, before.format))
    wanted = given.over(before, folder.path)
    stored_config.check_names(before, wanted, folder)
    return wanted


def starts_again(folder: RunFolder, auto: bool) -> bool:
    """Returns whether a resume begins at step 0, and refuses a run that has results and no state.

    `resume=auto` asks for a start where there is nothing to go on from. That covers a run that was killed before its
    first checkpoint, as a cluster may do, but not one that ended or has lost its checkpoints.
    """
    if has_state(folder.path):
        return False
    for checkpoints in checkpoint_folders(folder.path):
        checkpoints.latest(with_state=True)  # It refuses checkpoints that have lost their state through damage.
    found = [checkpoints.latest() for checkpoints in checkpoint_folders(folder.path)]
    policy_steps = max(checkpoint.record.steps if checkpoint else 0 for checkpoint in found)
    rows = filter(None, map(lines.own_row, lines.of(folder.path / lines.FILE)))
    logged_steps = max((row["step"] for row in rows), default=0)
    summary = folder.summary()
    summarised = isinstance(summary, dict) and bool(summary.get("steps"))
    config = paths.word("config", folder.path / "config.yaml")
    if policy_steps:
        raise ConfigError(
            f"cannot resume {folder}: it failed after step {policy_steps:,}, before its first whole checkpoint, so it"
            f" has a policy but no training state. Start a new run from that policy with {config}"
            f" {paths.word('init_from', folder.path)}; a smaller checkpoint_every would lose less"
        )
    if summarised or (logged_steps and not (folder.path / CHECKPOINTS).is_dir()):
        raise ConfigError(
            f"cannot resume {folder}: it has results, but no checkpoint in {folder.path / CHECKPOINTS}. Put them back,"
            f" or start a new run with {config}"
        )
    if logged_steps and not auto:
        raise ConfigError(
            f"cannot resume {folder}: it was killed after step {logged_steps:,}, and has no checkpoint. Start a new run"
            f" with {config}, or add {paths.word('out', folder.path)} resume=auto to that to start again in this folder"
        )
    return True


def latest(
    plan: Plan, folder: RunFolder, changed: Mapping[str, tuple[Any, Any]]
) -> Iterator[tuple[CheckpointFolder, Checkpoint]]:
    """Yields each group's last checkpoint, without its state, and refuses one that the plan cannot go on from."""
    for checkpoints in checkpoint_folders(folder.path):
        if not (checkpoint := checkpoints.latest()):
            continue
        record, numbers = checkpoint.record, checkpoints.members
        planned = [member.first_record() for member in plan.members[numbers.start : numbers.stop]]
        if len(record.members) != len(planned) or not all(map(_same_member, record.members, planned)):
            raise ConfigError(
                f"cannot resume {folder}: {checkpoints.path} has other members than config.yaml describes"
            )
        population = next(one for one in plan.populations if numbers[0] <= one.members[-1].number)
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
        yield checkpoints, checkpoint


def _same_member(stored: MemberRecord, planned: MemberRecord) -> bool:
    before, now = stored.overrides, planned.overrides
    if stored.seed != planned.seed or not isinstance(before, dict) or before.keys() != now.keys():
        return False
    # A record keeps its text through every resume, so that may be of any format.
    return all(stored_config.agree(key, before[key], now[key], OLDEST_FORMAT) for key in now)


def _misfit(checkpoint: Checkpoint, population: Population) -> str | None:
    """Names the first part of the stored state that the population has no place for, if there is one."""
    policy = population.shapes.agent.policy
    ours, theirs = (policies.describe(one) for one in (policy, checkpoint.last))
    for one in (ours, theirs):
        one["network"].pop("name", None)  # A user's class may move. The state's shapes tell if it is another.
    if json.dumps(ours) != json.dumps(theirs):
        return "the policy"
    members = [len(checkpoint.record.members)] if len(population.members) > 1 else []
    shapes = stored(population.shapes)
    excused = {*states.added(checkpoint.shapes, shapes).arrays, *states.dropped(checkpoint.shapes, shapes)}
    wanted = {name: [*members, *_stored_shape(leaf)] for name, leaf in shapes.items()}
    names = [name for name in wanted | checkpoint.shapes if name not in excused] if checkpoint.shapes else ()
    return next((f"the state's {name}" for name in names if wanted.get(name) != checkpoint.shapes.get(name)), None)


def _stored_shape(leaf: jax.ShapeDtypeStruct) -> tuple[int, ...]:
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return (jax.eval_shape(jax.random.key_data, leaf) if is_key else leaf).shape
