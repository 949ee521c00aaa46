"""Trains the `fast` presets, and scores them in Gymnasium.

    python experiments/fast.py                 # every pair
    python experiments/fast.py ppo:hopper      # only these, or any other ALGO:ENV with a short name
    python experiments/fast.py --report        # the table of what is finished

Finished seeds are kept in the results file, and are not run again. Give a new `--results` to start afresh.
"""

import argparse
import functools
from pathlib import Path

import trials
from trials import Record, Trial

ROBOTS = ("hopper", "halfcheetah", "walker2d", "ant", "humanoid")
ENVS = {
    "ppo": (*ROBOTS, "cartpole", "acrobot", "pendulum", "mountaincar"),
    "a2c": ("cartpole", "acrobot"),
    "dqn": ("cartpole", "acrobot", "mountaincar"),
    "sac": ("pendulum", *ROBOTS),
    "td3": ("pendulum",),
}
PAIRS = [f"{algo}:{env}" for algo, envs in ENVS.items() for env in envs]
SEEDS = {
    "ppo:hopper": range(40, 60),
    "ppo:halfcheetah": range(25, 30),
    "ppo:walker2d": range(20, 25),
    "ppo:cartpole": range(30, 40),
    **{f"sac:{env}": range(10, 15) for env in ROBOTS},
    "sac:ant": range(15, 20),
    "ppo:ant": range(6, 9),
    "ppo:humanoid": range(3, 6),
}
"""A preset is scored on seeds that it was not tuned on. A pair that trains for minutes gets fewer."""


def seeds(name: str) -> range:
    return SEEDS.get(name, range(20, 30))


def table(records: dict[Trial, Record]) -> str:
    names = [*PAIRS, *(f"{trial.algo}:{trial.env}" for trial in records)]
    return trials.seeds_table("pair", {name: trials.of_cell(records, "jaxrl", *name.split(":")) for name in names})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", nargs="*", metavar="ALGO:ENV", help=", ".join(PAIRS))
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
        for name in args.pairs or PAIRS
        for index in range(args.seeds or len(seeds(name)))
    ]
    trials.complete(args.results, [] if args.report else wanted, functools.partial(trials.train, preset="fast"))
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
