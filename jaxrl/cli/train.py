"""`jaxrl train`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.config import sources
from jaxrl.config.request import Request
from jaxrl.runs.folder import RunFolder, default_path


def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        from jaxrl.cli.train_help import train_help

        print(train_help(sources.from_arguments(word for word in arguments if "=" in word)))
        return 0
    # JAX takes a second or two to import, so all that can be refused without it is checked first.
    overrides = sources.from_arguments(arguments)
    config, out = overrides.pop("config", None), overrides.pop("out", None)
    request = Request.read(overrides, config)
    out = RunFolder(out or request.out or default_path(request.env, request.algo)).path

    from jaxrl.cli import progress, xla_cache
    from jaxrl.trainer import Trainer

    xla_cache.enable()
    trainer = Trainer(request.env, request.algo, **request.values)
    print(_first_line(trainer._setup()), flush=True)
    try:
        with progress.display() as show:
            result = trainer.run(out, show)
    finally:
        if trainer.last_result and (out / "summary.json").exists():
            _report(trainer.last_result.summary, out)
    return 1 if result.diverged else 0


def _first_line(setup: dict[str, Any]) -> str:
    device = (
        setup["device"] if setup["device"] == setup["device_kind"] else f"{setup['device']} ({setup['device_kind']})"
    )
    return (
        f"{setup['env']} with {setup['algo']}: device {device}, physics {setup['physics'] or 'built into the env'},"
        f" {setup['num_envs']:,} envs, {setup['total_steps']:,} steps"
    )


def _report(summary: dict[str, Any], out: Path) -> None:
    (member,), steps = summary["members"], summary["steps"]
    if summary["nonfinite_steps"]:
        print(
            f"warning: {summary['nonfinite_steps']:,} env steps were not finite, and reset their env", file=sys.stderr
        )
    if member["status"] == "diverged":
        cause = f"the run diverged at step {steps:,}: its losses or weights are no longer finite"
        print(f"error: {cause}. Try a lower algo.lr. The metrics so far are in {out}", file=sys.stderr)
        return
    print(
        f"{'Stopped after' if summary['interrupted'] else 'Trained for'} {steps:,} steps in"
        f" {summary['train_seconds']:.1f} s ({summary['steps_per_second']:,.0f} steps/s),"
        f" after {summary['compile_seconds']:.1f} s of compiling"
    )
    if member["eval_return"] is not None:
        print(f"Return of the deterministic policy: {member['eval_return']:,.1f}")
    if member["best_step"] is not None and (member["best_step"] != steps or member["eval_return"] is None):
        print(
            f"The best evaluation was {member['best_return']:,.1f}, at step {member['best_step']:,} (checkpoint=best)"
        )
    print(f"Saved in {out}")
