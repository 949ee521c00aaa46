"""`jaxrl train` trains a run, and prints where it runs, its progress and how it came out."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.cli import devices, words
from jaxrl.config import paths, sources
from jaxrl.config.errors import counted
from jaxrl.config.request import Request
from jaxrl.storage.folder import default_path, destination

if TYPE_CHECKING:
    from jaxrl.storage.records import GroupRecord
    from jaxrl.trainer.run import Run


def main(arguments: Sequence[str]) -> int:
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
        with folder.locked():  # This refuses a folder that another process is writing.
            pass

    with devices.started(launch) as leading:
        from jaxrl.storage.checkpoints import WriteError
        from jaxrl.trainer import progress
        from jaxrl.trainer.combinations import UserObjects
        from jaxrl.trainer.launcher import Launcher

        launcher = Launcher(request, UserObjects(), folder if resumed else None)
        with launcher.prepared(folder.path) as run:
            if launcher.device_choice:
                print(words.device_choice(*launcher.device_choice))
            _announce(run)
            try:
                # A bar would draw over a debugger's prompt.
                with contextlib.nullcontext() if debug else progress.display(len(run.plan.members) > 1) as show:
                    result = run.execute(show)
            finally:
                written = not isinstance(sys.exception(), WriteError)
                if leading and written and run.result and folder.summary() == run.result.summary:
                    _report(run.result.summary, run.members.group_records, folder.path)
    return 1 if result.diverged else 0


def _announce(run: "Run") -> None:
    from jaxrl.envs.wrappers import jax_wrapper
    from jaxrl.trainer.stored_config import describe

    plan = run.plan
    for population in plan.populations:
        spread = population.spread(len(population.members))
        print(words.heading(population.setup(), len(spread.devices), len(plan.members) > 1), flush=True)
    tasks = [jax_wrapper.bare(population.unplaced_env) for population in plan.populations]
    for table in dict.fromkeys(task._description for task in tasks if getattr(task, "_description", "")):
        print(table, flush=True)
    if plan.request.get("debug"):
        print("Debugging: small, uncompiled and slow, and the first NaN raises an error", flush=True)
    if run.resumed:
        what = f"Starting {run.folder} again at step 0" if run.starts_again else f"Resuming {run.folder}"
        print(", with ".join([what, *(describe(key, *pair) for key, pair in run.changes.items())]))
        if "total_steps" in run.changes and any(one.algo.depends_on_run_length for one in plan.populations):
            print("Its schedules now stand where they would in a run that had this length from the start")
    elif run.inheritance:
        print(f"Starting from {run.inheritance}")


def _report(summary: dict[str, Any], groups: Sequence["GroupRecord"], out: Path) -> None:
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
        which = ", ".join(map(str, diverged if len(diverged) <= 20 else [*diverged[:20], "..."]))
        count = f"{len(diverged):,} of {len(members):,}"
        print(f"warning: {count} members diverged, and were frozen: {which}", file=sys.stderr)
    each = ""
    if len(members) > 1 and not summary["interrupted"]:
        each = " each" if summary["total_steps"] and "seconds_to_target" not in summary else " at most"
    print(
        f"{'Stopped after' if summary['interrupted'] else 'Trained for'} {steps:,} steps{each} in"
        f" {summary['train_seconds']:.1f} s ({summary['steps_per_second']:,.0f} steps/s),"
        f" after {summary['compile_seconds']:.1f} s of compiling"
    )
    if redone := summary.get("redone_steps"):
        print(f"Redone in C MuJoCo, as they were past what the vector physics can do: {counted(redone, 'env step')}")
    if len(members) == 1:
        _report_scores(members[0], steps)
    elif any(member["eval_return"] is not None or member.get("eval_nonfinite") for member in members):
        print(*words.rankings(summary["rankings"], members), "", sep="\n")
    if "seconds_to_target" in summary and not summary["interrupted"]:
        print(words.target(members))
    _report_saving(groups, out, summary["interrupted"])


def _report_saving(groups: Sequence["GroupRecord"], out: Path, interrupted: bool) -> None:
    """Says "Saved", and how to go on, only if every group has a checkpoint of its last step."""
    from jaxrl.storage import checkpoints

    if (behind := checkpoints.states_behind(out, groups)) is None:
        return
    again = paths.word("resume", out)
    if not interrupted:
        print(f"Saved in {out}")
    elif not behind:
        print(f"Saved in {out}: go on with {again}")
    elif checkpoints.has_state(out):
        print(f"Saved the policy in {out}, but no training state: go on from step {behind[0]:,} with {again}")
    else:
        start = f"{paths.word('config', out / 'config.yaml')} {paths.word('init_from', out)}"
        print(f"Saved the policy in {out}, but no training state: start a new run from it with {start}")


def _report_scores(member: dict[str, Any], steps: int) -> None:
    if member["eval_return"] is not None or member.get("eval_nonfinite"):
        notes = words.fault_notes(member.get("eval_cut", 0), member.get("eval_nonfinite", 0))
        print(f"Return of the deterministic policy: {words.score(member['eval_return'])}{notes}")
    if member["best_step"] is not None and (member["best_step"] != steps or member["eval_return"] is None):
        print(
            f"The best evaluation was {member['best_return']:,.1f}, at step {member['best_step']:,} (checkpoint=best)"
            + words.fault_notes(member.get("best_cut", 0), member.get("best_nonfinite", 0))
        )
