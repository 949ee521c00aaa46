"""Trains `env=track` with no setting but the files, and scores it on the robot's own scene in C MuJoCo.

    python experiments/tracking.py --clips DIR    # each clip, seeds 0 to 2
    python experiments/tracking.py trot           # only the one that needs no file
    python experiments/tracking.py --report       # the table of what is finished

DIR holds `shuffle_dance.npz`, which is in benchmarks/unitree_g1 of google-deepmind/mujoco_warp, and
`sub3_largebox_003_mj.npz` and `motion_crawl_slope.npz`, which are in data/motions of the wheel `holosoma`.
`trot` is recorded from `env=walk` on Go2.
Each score is of 100 episodes from the clip's first frame, with the task's noise, pushes and randomisation.
Finished runs are kept in the results file, and are not run again. Their folders stay in runs/robots.
"""

import functools
from pathlib import Path

import episodes
import legged_robots
import mujoco
import numpy as np
import trials
from examples.drive_controller import drive
from trials import Record, Trial

import jaxrl

CLIPS = {"dance": "g1", "box": "g1", "crawl": "g1", "trot": "go2"}


def clip_of(name: str, robot: Path, folder: Path) -> Path:
    if name == "crawl":  # After six seconds it goes up a slope.
        with np.load(folder / "motion_crawl_slope.npz") as whole:
            np.savez(cut := episodes.RUNS / "crawl.npz", qpos=whole["joint_pos"][:301], fps=whole["fps"])
        return cut
    files = {"dance": "shuffle_dance.npz", "box": "sub3_largebox_003_mj.npz"}
    return folder / files[name] if name in files else recorded(robot)


def recorded(robot: Path) -> Path:
    """Returns a clip of six seconds, in which our walker trots along a curve."""
    folder = episodes.RUNS / "walker-to-record"
    if not (clip := folder / "trot.npz").exists():
        jaxrl.Trainer({"name": "walk", "robot": robot}, eval_episodes=0, resume="auto").run(folder)
        controller = jaxrl.export(folder, folder / "controller.onnx", form="controller").path
        steps = np.array(list(drive(controller, mujoco.MjModel.from_xml_path(str(robot)), [0.6, 0, 0.5], 6)))
        np.savez(clip, qpos=steps[:, 4:], fps=50)
    return clip


def score(folder: Path) -> Record:
    played = jaxrl.evaluate(folder, eval_episodes=episodes.COUNT)
    finished, error = played.final_metrics["finished"].mean(), played.metrics["body_error"].mean()
    return {"score": round(100 * float(finished)), "body_error_cm": 100 * float(error)}


def run(clips: Path, trial: Trial) -> Record:
    robot = legged_robots.file_of(CLIPS[trial.env])
    episodes.RUNS.mkdir(parents=True, exist_ok=True)
    env = {"name": "track", "robot": robot, "motion": clip_of(trial.env, robot, clips)}
    trainer = jaxrl.Trainer(env, seed=trial.seed, eval_episodes=0, resume="auto")
    summary = trainer.run(folder := episodes.folder_of(trial)).summary
    return {"steps": summary["steps"], "seconds": summary["train_seconds"]} | score(folder)


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for name, robot in CLIPS.items():
        if runs := trials.of_cell(records, "jaxrl", "ppo", name):
            each = [", ".join(str(run[key]) for run in runs) for key in ("score", "body_error_cm")]
            rows.append([name, robot, trials.steps(runs), trials.seconds(runs), *each])
    return trials.table(["clip", "robot", "steps", "training, s", "episodes that finish, %", "`body_error`, cm"], rows)


def main() -> None:
    parser = episodes.parser_of(__doc__, CLIPS, "tracking.jsonl")
    parser.add_argument("--clips", type=Path, default=Path(), metavar="DIR", help="the folder with the clips")
    args = episodes.parsed(parser, CLIPS)
    if args.score:
        print(score(args.score))
        return
    wanted = [Trial("jaxrl", "ppo", name, seed) for name in args.tasks or CLIPS for seed in args.seeds]
    trials.complete(args.results, [] if args.report else wanted, functools.partial(run, args.clips))
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
