"""Trains Gymnasium's robots with the settings that PPO's `fast` has for a GPU, on whatever device JAX has.

    python experiments/gpu_presets.py              # every robot
    python experiments/gpu_presets.py hopper       # only these
    python experiments/gpu_presets.py --report     # the table of what is finished

On a CPU this shows what those settings learn, and nothing about their speed. The results file keeps finished runs.
"""

import argparse
from pathlib import Path

import trials
from fast import ROBOTS
from trials import Record, Trial

import jaxrl
from jaxrl.config import preset


def train(trial: Trial) -> Record:
    """The preset `sb3` has the defaults, so none of the CPU's `fast` settings stays."""
    settings = preset.read("fast", "ppo", trial.env, "gpu", jaxrl.Trainer(trial.env)._first.subject.robot)
    result = jaxrl.Trainer(trial.env, preset="sb3", seed=trial.seed, **settings).run()
    figures = {"steps": result.summary["steps"], "seconds": result.summary["train_seconds"]}
    return {"score": trials.score(trial.env, result.policy()), "device": result.summary["device_kind"], **figures}


def table(records: dict[Trial, Record]) -> str:
    rows = [
        [env, trials.steps(runs), trials.describe(runs)]
        for env in ROBOTS
        if (runs := trials.of_cell(records, "jaxrl", "ppo", env))
    ]
    return trials.table(["robot", "steps", "score"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("robots", nargs="*", metavar="ROBOT", help=", ".join(ROBOTS))
    parser.add_argument("--report", action="store_true", help="train nothing")
    parser.add_argument("--seeds", type=int, default=1, help="seeds 0 to this, less one")
    parser.add_argument("--results", type=Path, default=trials.RESULTS / "gpu_presets.jsonl")
    args = parser.parse_args()
    if strays := set(args.robots) - set(ROBOTS):
        parser.error(f"no such robot as {strays.pop()!r}: choose from {', '.join(ROBOTS)}")
    wanted = [Trial("jaxrl", "ppo", env, seed) for env in args.robots or ROBOTS for seed in range(args.seeds)]
    trials.complete(args.results, [] if args.report else wanted, train)
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
