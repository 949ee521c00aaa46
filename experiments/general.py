"""Scores the settings that PPO's `fast` preset gives a new env, on envs that have no preset of their own.

    python experiments/general.py              # every env
    python experiments/general.py --report     # the table of what is finished

They are compared with the plainer settings that our own tasks start from.
Finished seeds are kept in the results file.
"""

import argparse
import functools
from pathlib import Path

import trials
from trials import Record, Trial

import jaxrl
from jaxrl.scores import statistics

ENVS = (
    *("brax/reacher", "brax/inverted_double_pendulum", "brax/pusher"),
    *("gymnax/MountainCarContinuous-v0", "gymnax/FourRooms-misc", "gymnax/Reacher-misc"),
)
PLAIN = {"algo.precondition": False, "algo.epochs": 4, "algo.lr": 1e-3}
SEEDS = {"fast": range(5, 10), "plain": range(5)}


@functools.cache
def made(name: str) -> jaxrl.Env:
    """An adapter's env that was made anew for each seed would be compiled anew."""
    return jaxrl.Trainer(name).env


def train(trial: Trial) -> Record:
    settings = PLAIN if trial.trainer == "plain" else {}
    summary = jaxrl.Trainer(made(trial.env), seed=trial.seed, **settings).run().summary
    return {"score": f"{summary['members'][0]['eval_return']:.4g}", "seconds": summary["train_seconds"]}


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for env in ENVS:
        sides = [
            [float(run["score"]) for run in trials.of_cell(records, side, "ppo", env)] for side in ("fast", "plain")
        ]
        if all(len(side) >= trials.SEEDS for side in sides):
            scores = [f"{statistics.iqm(side):.4g} ({min(side):.4g})" for side in sides]
            rows.append([env, *scores, "{:+.3g} [{:+.3g}, {:+.3g}]".format(*statistics.difference(*sides))])
    return trials.table(["env", "IQM (worst seed)", "plain", "difference"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--report", action="store_true", help="train nothing")
    parser.add_argument("--results", type=Path, default=trials.RESULTS / "general.jsonl")
    args = parser.parse_args()
    wanted = [Trial(side, "ppo", env, seed) for env in ENVS for side, seeds in SEEDS.items() for seed in seeds]
    trials.complete(args.results, [] if args.report else wanted, train)
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
