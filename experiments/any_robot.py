"""Trains `env=walk` with no setting but the file, and drives the exported controller on the robot's own scene.

    python experiments/any_robot.py --seeds 0    # every legged robot of the extra `assets`
    python experiments/any_robot.py go2 g1       # only these, seeds 0 to 2
    python experiments/any_robot.py --report     # the table of what is finished

A robot passes if it stays up for ten seconds on each of five commands: zero, and 80% of its range forward, back,
sideways and turning. On each, its mean velocity must be within a quarter of the forward command of what is commanded.
Finished runs are kept in the results file, and are not run again. Their folders stay in runs/robots, for `jaxrl view`.
"""

from pathlib import Path

import episodes
import legged_robots
import mujoco
import numpy as np
import trials
from examples.drive_controller import drive
from trials import Record, Trial

import jaxrl
from jaxrl.physics.models import quietly

COMMANDS = 0.8 * np.array([[0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, 0, 1]])
SECONDS, STILL_UP = 10, 0.6
"""A robot is up while its base is above this share of its first height."""


def score(folder: Path, file: Path) -> Record:
    """A file that lacks a floor or a free base is driven as the run's copy, which has both."""
    exported = jaxrl.export(folder, folder / "controller.onnx", form="controller")
    ranges = np.array(exported.metadata["command_ranges"].split(","), float)[1::2]
    with quietly():
        model = mujoco.MjSpec.from_file(str(file)).compile()
        if file.suffix == ".urdf" or not (model.geom_bodyid == 0).any():
            model = mujoco.MjSpec.from_file(str(next(folder.glob("robots/*.zip")))).compile()
        runs = [np.array(list(drive(exported.path, model, one, SECONDS))) for one in COMMANDS * ranges]
    errors = abs(np.array([run[:, 1:4].mean(axis=0) for run in runs]) - COMMANDS * ranges)
    forward = COMMANDS[1, 0] * ranges[0]
    return {
        "score": sum(bool(run[:, 0].min() > STILL_UP * run[0, 0]) for run in runs),
        "forward_mm_per_s": round(1000 * forward),
        "error_percent": round(100 * np.linalg.norm(errors[:, :2], axis=1).max() / forward),
        "turn_error_percent": round(100 * errors[:, 2].max() / (COMMANDS[4, 2] * ranges[2])),
    }


def passes(record: Record) -> bool:
    return bool(record["score"] == len(COMMANDS) and record["error_percent"] <= 25)


def run(trial: Trial) -> Record:
    file = legged_robots.file_of(trial.env)
    trainer = jaxrl.Trainer({"name": "walk", "robot": file}, seed=trial.seed, eval_episodes=0, resume="auto")
    summary, task = trainer.run(folder := episodes.folder_of(trial)).summary, trainer.env
    about = {"legs": len(task.feet), "kg": round(task.model.body_subtreemass[1]), "steps": summary["steps"]}
    return about | {"seconds": summary["train_seconds"]} | score(folder, file)


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for name in legged_robots.NAMES:
        for run in trials.of_cell(records, "jaxrl", "ppo", name):
            about = [name + " *" * (name in legged_robots.SETTLED_ON), run["legs"], run["kg"], trials.seconds([run])]
            errors = f"{run['error_percent']}% of {run['forward_mm_per_s'] / 1000:.2f}", f"{run['turn_error_percent']}%"
            rows.append([*about, f"{run['score']} of {len(COMMANDS)}", *errors, "yes" if passes(run) else "**no**"])
    heads = ["robot", "legs", "kg", "training, s", "stays up", "worst velocity error, m/s", "of turning", "passes"]
    return trials.table(heads, rows)


def main() -> None:
    parser, args = episodes.command_line(__doc__, legged_robots.NAMES, "any_robot.jsonl")
    if args.score:
        if len(args.tasks) != 1:
            parser.error("--score needs the run's robot: give one name")
        print(score(args.score, legged_robots.file_of(args.tasks[0])))
        return
    wanted = [Trial("jaxrl", "ppo", name, seed) for name in args.tasks or legged_robots.NAMES for seed in args.seeds]
    trials.complete(args.results, [] if args.report else wanted, run)
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
