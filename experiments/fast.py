"""Trains the `fast` presets, scores them in Gymnasium, and sets them beside their targets.

    python experiments/fast.py                 # every pair
    python experiments/fast.py ppo:hopper      # only these, or any other ALGO:ENV with a short name
    python experiments/fast.py --report        # the table of what is finished

Finished seeds are kept in the results file, and are not run again. Give a new `--results` to start afresh.
"""

import argparse
import functools
import statistics
from pathlib import Path

import trials
from trials import Record, Trial

TARGETS = {
    "ppo:hopper": 3000,
    "ppo:halfcheetah": 6000,
    "ppo:walker2d": 5500,
    "ppo:ant": 5500,
    "ppo:humanoid": 6500,
    "ppo:cartpole": 500,
    "ppo:acrobot": -85,
    "ppo:pendulum": None,
    "ppo:mountaincar": None,
    "a2c:cartpole": 500,
    "a2c:acrobot": -85,
    "dqn:cartpole": 500,
    "dqn:acrobot": -85,
    "dqn:mountaincar": -115,
    "sac:pendulum": -160,
    "sac:hopper": 3200,
    "sac:halfcheetah": 10000,
    "sac:walker2d": 5000,
    "sac:ant": 5500,
    "sac:humanoid": 6000,
    "td3:pendulum": None,
}
SEEDS = {
    "ppo:hopper": range(20, 40),
    "ppo:cartpole": range(30, 40),
    **{f"sac:{env}": range(10, 15) for env in ("hopper", "halfcheetah", "walker2d", "ant", "humanoid")},
    **{f"ppo:{env}": range(3) for env in ("ant", "humanoid")},
}
"""A preset that was changed after it had been scored gets new seeds, and one that trains for minutes gets fewer."""


def seeds(name: str) -> range:
    return SEEDS.get(name, range(20, 30))


def against_target(runs: list[Record], target: float | None) -> list[str]:
    """The target, which is for the IQM, and how many of the seeds reach it."""
    if target is None:
        return ["", ""]
    reached = f"{sum(score >= target for score in trials.scores(runs))} of {len(runs)}"
    return [str(target) if trials.estimate(runs)[0] >= target else f"{target}, **missed**", reached]


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for name in dict.fromkeys([*TARGETS, *(f"{trial.algo}:{trial.env}" for trial in records)]):
        if runs := trials.of_cell(records, "jaxrl", *name.split(":")):
            seconds = statistics.median(run["seconds"] for run in runs)
            cost = [f"{runs[0]['steps']:,}", f"{seconds:.0f}", runs[0]["cores"]]
            scored = [trials.describe(runs), trials.extremes(runs), *against_target(runs, TARGETS.get(name))]
            rows.append([name, *cost, *scored])
    scored = ["IQM [95% interval]", "worst, best", "target", "seeds that reach it"]
    return trials.table(["pair", "steps", "training, s", "cores", *scored], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", nargs="*", metavar="ALGO:ENV", help=", ".join(TARGETS))
    parser.add_argument("--report", action="store_true", help="train nothing")
    parser.add_argument(
        "--seeds", type=int, help="how many seeds; by default ten, twenty for ppo:hopper, fewer if slow"
    )
    parser.add_argument("--results", type=Path, default=trials.RESULTS / "fast.jsonl")
    args = parser.parse_args()
    if strays := [name for name in args.pairs if name.count(":") != 1]:
        parser.error(f"{strays[0]!r} is no pair: write ALGO:ENV, such as ppo:hopper")
    wanted = [
        Trial("jaxrl", *name.split(":"), seeds(name).start + index)
        for name in args.pairs or TARGETS
        for index in range(args.seeds or len(seeds(name)))
    ]
    trials.complete(args.results, [] if args.report else wanted, functools.partial(trials.train, preset="fast"))
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
