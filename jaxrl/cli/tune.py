"""`jaxrl tune` searches for good settings, and says whether the winner is really better than the preset."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.cli import devices, words
from jaxrl.config import paths, sources
from jaxrl.config.errors import counted
from jaxrl.config.sweeps import label
from jaxrl.tools.tune.request import BEST, SearchRequest
from jaxrl.trainer.progress import duration

if TYPE_CHECKING:
    from jaxrl.tools.tune.search import Search

_PROGRESS_LINES = 10
HELP = """\
usage: jaxrl tune env=ENV [algo=ALGO] [budget=10m] [out=DIR] [key=value ...]
       jaxrl tune resume=DIR [budget=NEW_TOTAL]

Searches the algorithm's settings, and trains the winner again on new seeds beside the starting preset.
Each algorithm has ranges of its own. A shell needs quotes around those that you give.

  'KEY=log(1e-5,1e-2)'      searches algo.KEY, num_envs, env.frame_stack or env.action_repeat on a log scale
  'KEY=uniform(0.9,0.999)'  or on an even one
  'KEY=choice(2,4,8)'       or among these values
  KEY=VALUE                 fixes a setting of the env or the algorithm; config=FILE.yaml reads them from a file
  budget=10m                wall time for all of it, compiling and the final test included
  total_steps=N             the length of a trial; by default the preset's, or less if few would fit the budget
  num_seeds=auto            new seeds for the final test, on each side; by default as many as its time allows
  objective=mean            picks the winner by the finalists' mean or `worst` seed
  parallel=auto             trials that train side by side
  resume=auto               goes on with the search in `out`, if there is one
  trust=PACKAGE             installed packages whose functions a stored search or run may call, with commas between them

preset, seed, num_envs, eval_episodes, device, num_devices and physics are as in `jaxrl train`."""


def main(arguments: Sequence[str]) -> int:
    started, overrides = time.perf_counter(), sources.from_arguments(arguments)
    config = overrides.pop("config", None)
    asked = SearchRequest.read(overrides, config, launching=True)
    assert asked.folder

    with devices.started():
        from jaxrl.tools.tune.search import Search
        from jaxrl.trainer.combinations import UserObjects

        search, shown = Search(asked, UserObjects(), started), 0

        def show(summary: dict[str, Any]) -> None:
            nonlocal shown
            if (due := int(_PROGRESS_LINES * summary["wall_seconds"] / summary["budget_seconds"])) > shown:
                shown = due
                scores = [trial["score"] for trial in summary["trials"] if trial["status"] == "complete"]
                best = f"{max(scores):,.5g}" if scores else "-"
                trials = counted(len(summary["trials"]), "trial")
                print(f"{duration(summary['wall_seconds'])}  {trials}  best score {best}")

        summary = search.run(lambda: _announce(search), show)
    return _report(summary, asked.folder.path)


def _announce(search: "Search") -> None:
    start = search.start
    print(
        f"{words.where(start.setup(), 1)}, {counted(search.width, 'trial')} at a time of {search.total_steps:,} steps"
    )
    if search.total_steps < start.settings.total_steps:
        steps = start.settings.total_steps
        print(f"Too few trials of the preset's {steps:,} steps would fit, so these are shorter: total_steps sets that")
    print(f"Searching {label(search.space.ranges)}")


def _report(summary: dict[str, Any], out: Path) -> int:
    from jaxrl.tools.tune import outcome

    print(f"\n{outcome.tally(summary)}")
    if reasons := [trial["reason"] for trial in summary["trials"] if trial["status"] == "refused"]:
        print(f"warning: some trials were refused, the first because {reasons[0]}", file=sys.stderr)
    if summary["interrupted"]:
        if summary["best"]:
            print(outcome.winner(summary), outcome.verdict(summary), sep="\n")
        print(f"Saved in {out}: go on with jaxrl tune {paths.word('resume', out)}")
        return 0
    if not summary["best"]:
        blew_up = any(trial.get("eval_nonfinite") for trial in summary["trials"])
        fix = "Their evaluations blew up: run jaxrl.check_env on the env" if blew_up else "Try a lower range of algo.lr"
        print(f"error: no trial got to its end. {fix}. The trials are in {out}", file=sys.stderr)
        return 1
    if summary["importances"]:
        print("What mattered: " + ", ".join(f"{key} {share:.0%}" for key, share in summary["importances"].items()))
    print(*filter(None, [outcome.untried(summary), outcome.winner(summary)]), sep="\n")
    print(f"Saved in {out}: train it with jaxrl train {paths.word('config', out / BEST)}")
    print(f"\nOn {counted(len(summary['seeds']), 'seed')} that the search never saw:")
    print(*words.table(outcome.sides_table(summary)), outcome.verdict(summary), sep="\n")
    return 0
