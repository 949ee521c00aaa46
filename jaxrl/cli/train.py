"""`jaxrl train`."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.cli import devices, words
from jaxrl.config import paths, sources
from jaxrl.config.request import Request
from jaxrl.storage.folder import RunFolder, default_path, destination

if TYPE_CHECKING:
    from jaxrl.trainer.result import Result
    from jaxrl.trainer.trainer import Trainer


def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        from jaxrl.cli.train_help import train_help

        print(train_help(sources.from_arguments(word for word in arguments if "=" in word)))
        return 0
    # JAX takes a second or two to import, so all that can be refused without it is checked first.
    overrides = sources.from_arguments(arguments)
    config = overrides.pop("config", None)
    request = Request.read(overrides, config, launching=True)
    launch, resume, debug = request.launch, request.get("resume"), request.get("debug")
    devices.check(launch)
    folder = destination(request, launch.out or (None if resume else default_path(request.env, request.algo)))
    assert folder
    resumed = bool(resume) and folder.holds_run
    if resumed and not launch.coordinator:
        with folder.locked():
            pass

    from jaxrl.cli import progress, quiet, xla_cache

    xla_cache.enable()
    quiet.orbax()
    with devices.started(launch) as leading:
        from jaxrl.storage import restarts
        from jaxrl.storage.checkpoints import WriteError
        from jaxrl.trainer.trainer import Trainer

        if resumed:
            restarts.check(folder, auto=resume == "auto")
        starts_again = resumed and not restarts.has_state(folder)
        settings: dict[str, Any] = dict(request.values)
        if resumed and not starts_again:
            settings["resume"] = str(folder.path.absolute() if str(folder.path) == "auto" else folder.path)
        trainer = Trainer(**settings)
        if starts_again:
            trainer._make_plan(folder)
        _announce(trainer, folder if resumed else None, starts_again)
        try:
            # A bar would draw over a debugger's prompt.
            display = contextlib.nullcontext() if debug else progress.display(len(trainer._plan.members) > 1)
            with display as show:
                result = trainer.run(folder.path, show)
        finally:
            written = not isinstance(sys.exception(), WriteError)
            if leading and written and trainer.last_result and folder.summary() == trainer.last_result.summary:
                _report(trainer.last_result, folder.path)
    return 1 if result.diverged else 0


def _announce(trainer: "Trainer", resumed: RunFolder | None, starts_again: bool) -> None:
    from jaxrl.trainer import stored_config

    if race := trainer._choose_device(bool(resumed)):
        print(words.race(*race))
    plan = trainer._plan
    changed = stored_config.changes(plan, resumed) if resumed else {}
    origin = f"Starting from {trainer._inheritance}" if plan.request.get("init_from") and not resumed else None
    for population in plan.populations:
        spread = population.spread(len(population.members))
        print(words.heading(population.setup(), len(spread.devices), len(plan.members) > 1), flush=True)
    if plan.request.get("debug"):
        print("Debugging: small, uncompiled and slow, and the first NaN raises an error", flush=True)
    if resumed:
        what = f"Starting {resumed} again at step 0" if starts_again else f"Resuming {resumed}"
        print(", with ".join([what, *(stored_config.describe(key, *pair) for key, pair in changed.items())]))
        if "total_steps" in changed and any(
            one.algo.anneal_lr or hasattr(one.algo, "epsilon_end") for one in plan.populations
        ):
            print("Its schedules now stand where they would in a run that had this length from the start")
    elif origin:
        print(origin)


def _report(result: "Result", out: Path) -> None:
    summary = result.summary
    members, steps = summary["members"], summary["steps"]
    if summary["nonfinite_steps"]:
        print(
            f"warning: {summary['nonfinite_steps']:,} env steps gave an observation or reward that was not finite or"
            " had blown up, and reset their env",
            file=sys.stderr,
        )
    diverged = [number for number, member in enumerate(members) if member["status"] == "diverged"]
    if len(diverged) == len(members):
        who = "the run diverged at" if len(members) == 1 else "every member diverged by"
        cause = f"{who} step {steps:,}: its losses or weights are no longer finite"
        print(f"error: {cause}. Try a lower algo.lr. The metrics so far are in {out}", file=sys.stderr)
        return
    if diverged:
        which = ", ".join(map(str, diverged[:20])) + ", ..." * (len(diverged) > 20)
        print(
            f"warning: {len(diverged):,} of {len(members):,} members diverged, and were frozen: {which}",
            file=sys.stderr,
        )
    each = f" {'each' if summary['total_steps'] else 'at most'}" * (len(members) > 1 and not summary["interrupted"])
    print(
        f"{'Stopped after' if summary['interrupted'] else 'Trained for'} {steps:,} steps{each} in"
        f" {summary['train_seconds']:.1f} s ({summary['steps_per_second']:,.0f} steps/s),"
        f" after {summary['compile_seconds']:.1f} s of compiling"
    )
    if len(members) == 1:
        _report_scores(members[0], steps)
    elif any(member["eval_return"] is not None for member in members):
        print(*words.rankings(summary["rankings"], members), "", sep="\n")
    _report_saving(result, out)


def _report_saving(result: "Result", out: Path) -> None:
    """Says "Saved" only if each batch has a checkpoint of its last step. One has its name once it was read back."""
    from jaxrl.storage.checkpoints import checkpoint_folders

    by_first_member = {checkpoints.members[0]: checkpoints for checkpoints in checkpoint_folders(out)}
    behind = []
    for first, batch in result._members.checkpoints.items():
        if first not in by_first_member or not by_first_member[first].has(batch.record.steps):
            return
        if (whole := by_first_member[first].last_step_with_state()) != batch.record.steps:
            behind.append(whole)
    again = paths.word("resume", out)
    if not result.summary["interrupted"]:
        print(f"Saved in {out}")
    elif not behind:
        print(f"Saved in {out}: go on with {again}")
    elif any(checkpoints.last_step_with_state() is not None for checkpoints in by_first_member.values()):
        print(f"Saved the policy in {out}, but no training state: go on from step {behind[0] or 0:,} with {again}")
    else:
        start = f"{paths.word('config', out / 'config.yaml')} {paths.word('init_from', out)}"
        print(f"Saved the policy in {out}, but no training state: start a new run from it with {start}")


def _report_scores(member: dict[str, Any], steps: int) -> None:
    if member["eval_return"] is not None:
        cut = words.cut_note(member.get("eval_cut", 0))
        print(f"Return of the deterministic policy: {member['eval_return']:,.1f}{cut}")
    if member["best_step"] is not None and (member["best_step"] != steps or member["eval_return"] is None):
        print(
            f"The best evaluation was {member['best_return']:,.1f}, at step {member['best_step']:,} (checkpoint=best)"
            + words.cut_note(member.get("best_cut", 0))
        )
