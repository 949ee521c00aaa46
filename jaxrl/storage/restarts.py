"""Decides whether a resume may start at step 0, in a folder that has no state to go on from."""

from jaxrl.config import paths
from jaxrl.config.errors import ConfigError
from jaxrl.storage import lines
from jaxrl.storage.checkpoints import checkpoint_folders, has_state
from jaxrl.storage.folder import CHECKPOINTS, RunFolder


def starts_again(folder: RunFolder, auto: bool) -> bool:
    """Returns whether a resume begins at step 0, and refuses a run that has results and no state. It writes nothing.

    `resume=auto` asks for a start where there is nothing to go on from. That covers a run that was killed before its
    first checkpoint, as a cluster may do, but not one that ended or has lost its checkpoints.
    """
    if has_state(folder.path):
        return False
    for checkpoints in checkpoint_folders(folder.path):
        checkpoints.latest(with_state=True)  # It refuses checkpoints that have lost their state through damage.
    latest = [checkpoints.latest() for checkpoints in checkpoint_folders(folder.path)]
    policy_steps = max(checkpoint.record.steps if checkpoint else 0 for checkpoint in latest)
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
