"""Scores the settings that PPO's `fast` preset gives a new env, on envs that have no preset of their own.

    python experiments/general.py                  # every env
    python experiments/general.py puzzles:Maze     # only these
    python experiments/general.py --report         # the table of what is finished

They are compared, by the worst seed, with plain Adam and a critic that starts at random.
Finished seeds are kept in the results file.
"""

import argparse
import functools
from pathlib import Path

import trials
from trials import Record, Trial

import jaxrl

ENVS = (
    *(f"puzzles:{name}" for name in ("Grid", "Maze", "KeyAndDoor", "Pits", "CostlySteps", "SparsePuck")),
    *(f"gymnax/{name}-bsuite" for name in ("Catch", "DeepSea", "DiscountingChain")),
    *(f"gymnax/{name}-misc" for name in ("FourRooms", "PointRobot", "Reacher", "Swimmer")),
    "gymnax/MountainCarContinuous-v0",
    *(f"brax/{name}" for name in ("inverted_pendulum", "inverted_double_pendulum", "reacher")),
    *(f"gymnasium/{name}" for name in ("FrozenLake-v1", "FrozenLake8x8-v1", "Blackjack-v1")),
)
PLAIN = {"algo.precondition": False, "algo.epochs": 4, "algo.lr": 1e-3, "algo.zero_first_values": False}
PLAIN |= {"algo.entropy_coef": 0, "algo.min_advantage_std": 0}
ON_THE_HOST = {"eval_episodes": 500}
"""Gymnasium's three envs are games of chance."""


@functools.cache
def made(name: str) -> jaxrl.Env:
    """An adapter's env that was made anew for each seed would be compiled anew."""
    return jaxrl.Trainer(name).env


def train(trial: Trial) -> Record:
    env, settings = (trial.env, ON_THE_HOST) if trial.env.startswith("gymnasium/") else (made(trial.env), {})
    summary = jaxrl.Trainer(env, seed=trial.seed, **settings, **PLAIN if trial.trainer == "plain" else {}).run().summary
    return {"score": f"{summary['members'][0]['eval_return']:.4g}", "seconds": summary["train_seconds"]}


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for env in ENVS:
        sides = [
            [float(run["score"]) for run in trials.of_cell(records, side, "ppo", env)] for side in ("fast", "plain")
        ]
        if all(len(side) >= trials.SEEDS for side in sides):
            rows.append([env, *(f"{figure(side):.4g}" for side in sides for figure in (min, max))])
    return trials.table(["env", "worst seed", "best", "plain: worst", "best"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("envs", nargs="*", metavar="ENV", help="any env; by default the twenty of the table")
    parser.add_argument("--report", action="store_true", help="train nothing")
    parser.add_argument("--results", type=Path, default=trials.RESULTS / "general.jsonl")
    args = parser.parse_args()
    sides, seeds = ("fast", "plain"), range(trials.SEEDS)
    wanted = [Trial(side, "ppo", env, seed) for env in args.envs or ENVS for side in sides for seed in seeds]
    trials.complete(args.results, [] if args.report else wanted, train)
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
