"""Trains Playground's 54 tasks with the `fast` preset, and judges each policy on C MuJoCo.

    python experiments/playground_tasks.py --seeds 0               # every task; the robots need the extra `assets`
    python experiments/playground_tasks.py playground/CheetahRun   # one task, seeds 0 to 2
    python experiments/playground_tasks.py --report                # the table of what is finished
    python experiments/playground_tasks.py ENV --score DIR         # only score a run that exists

Finished runs are kept in the results file, and are not run again. Their folders stay in runs/robots, for `jaxrl play`.
"""

import concurrent.futures
import fnmatch
import multiprocessing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import episodes
import mujoco
import numpy as np
import trials
from scipy.spatial.transform import Rotation
from trials import Record, Trial

import jaxrl
from jaxrl.envs.adapters.playground import library

EPISODES = 30
PUBLISHED = {
    **{"BallInCup": 565, "CartpoleSwingup": 693, "CheetahRun": 825, "FingerSpin": 570, "FingerTurnHard": 953},
    **{
        "FishSwim": 632,
        "HopperStand": 205,
        "HumanoidWalk": 403,
        "ReacherHard": 978,
        "WalkerRun": 601,
        "WalkerWalk": 969,
    },
}
"""The final scores of Playground's own PPO."""
Steps = dict[str, np.ndarray]


def last(steps: Steps, name: str) -> np.ndarray:
    """Returns each episode's value at its last step."""
    lengths = steps["playing"].sum(axis=0)
    return steps[name][lengths - 1, np.arange(len(lengths))]


def lasts(steps: Steps) -> np.ndarray:
    return ~last(steps, "terminated")


def ever(name: str) -> Callable[[Steps], np.ndarray]:
    return lambda steps: (steps["playing"] & (steps[name] > 0)).any(axis=0)


def trunk(qpos: np.ndarray) -> np.ndarray:
    """Returns the matrices whose columns are the trunk's forward, left and up."""
    return Rotation.from_quat(qpos[:, 3:7], scalar_first=True).as_matrix()


def stands(height: float, axis: int, sign: int) -> Callable[[Steps], np.ndarray]:
    """It ends above 80% of the task's height, with an axis of the trunk within 30° of straight up or down."""

    def measure(steps: Steps) -> np.ndarray:
        qpos = last(steps, "data_qpos")
        return lasts(steps) & (qpos[:, 2] > 0.8 * height) & (sign * trunk(qpos)[:, 2, axis] > np.cos(np.pi / 6))

    return measure


def is_placed(steps: Steps) -> np.ndarray:
    """The object, which is the last free body, ends within 5 cm of its target."""
    return np.linalg.norm(last(steps, "data_qpos")[:, -7:-4] - last(steps, "info_target_pos"), axis=1) < 0.05


def is_in_place(steps: Steps) -> np.ndarray:
    """The task's own `box_target`, 1 − tanh(5 × error), ends at that of an error of 5 cm or better."""
    return last(steps, "box_target") > 1 - np.tanh(5 * 0.05)


MEASURES: dict[str, tuple[str, Callable[[Steps], np.ndarray]]] = {
    "*Joystick*": ("last", lasts),
    "H1InplaceGaitTracking": ("last", lasts),
    "Go1Getup": ("get up", stands(0.275, axis=2, sign=1)),
    "SpotGetup": ("get up", stands(0.46, axis=2, sign=1)),
    "Go1Handstand": ("stand", stands(0.55, axis=0, sign=-1)),
    "Go1Footstand": ("stand", stands(0.53, axis=0, sign=1)),
    "AlohaHandOver": ("succeed", is_placed),
    "AlohaSinglePegInsertion": ("succeed", lambda steps: last(steps, "peg_insertion_reward") > 0.9 * 8),  # Within 1 cm.
    "PandaPickCube": ("succeed", is_placed),
    "PandaPickCubeOrientation": ("succeed", is_in_place),
    "PandaOpenCabinet": ("succeed", is_in_place),
    "PandaPickCubeCartesian": ("succeed", ever("reward/success")),
    "PandaRobotiqPushCube": ("succeed", ever("success")),
    "LeapCubeReorient": ("reach a goal", ever("reward/success")),
    "*RotateZAxis": (
        "make a turn",
        lambda steps: (steps["playing"] * steps["reward/angvel"]).sum(0) * 0.05 > 2 * np.pi,
    ),
}
"""What an episode of each robot must do, in words and as a flag for each episode."""


def measure_of(name: str) -> tuple[str, Callable[[Steps], np.ndarray]] | None:
    return next((measure for pattern, measure in MEASURES.items() if fnmatch.fnmatchcase(name, pattern)), None)


def following(steps: Steps, model: Any) -> Record:
    """Returns the mean speed that is commanded along the ground, and how far the trunk's velocity is from it.

    Commands are in the frame of the task's velocity sensor, which on Barkour faces the trunk's back.
    """
    site = model.sensor_objid[model.sensor_type == mujoco.mjtSensor.mjSENS_VELOCIMETER][0]
    ahead = Rotation.from_quat(model.site_quat[site], scalar_first=True).apply([1, 0, 0])
    qpos, qvel, command = (steps[name][steps["playing"]] for name in ("data_qpos", "data_qvel", "info_command"))
    forward = (trunk(qpos) @ ahead)[:, :2] @ [1, 1j]
    error = (qvel[:, :2] @ [1, 1j]) * np.conj(forward) / abs(forward) - command[:, :2] @ [1, 1j]
    speed = np.linalg.norm(command[:, :2], axis=1).mean()
    return {"error_mm_per_s": round(1000 * abs(error).mean()), "command_mm_per_s": round(1000 * float(speed))}


def judge(name: str, env: Any, policy: jaxrl.Policy) -> Record:
    def watch(state: Any, timestep: jaxrl.TimeStep) -> dict[str, Any]:
        wanted = "data_qpos", "data_qvel", "info_command", "info_target_pos"
        return timestep.metrics | {key: state.task[key] for key in wanted if key in state.task}

    steps = episodes.play(env, policy, -(-env.episode_length // env.action_repeat), watch, EPISODES)
    found = episodes.returns(steps) | (following(steps, env.model) if "Joystick" in name else {})
    return found | ({"percent": round(100 * float(measure[1](steps).mean()))} if (measure := measure_of(name)) else {})


def score(task: str, folder: Path) -> Record:
    return judge(task.removeprefix("playground/"), episodes.on_c_mujoco(folder), jaxrl.load(folder))


def learns(name: str, record: Record) -> bool:
    """A robot does its task in 80% of episodes, and one that is commanded halves the error of standing still.

    A task of the Control Suite reaches 90% of its published score, or without one, 800 of its 1000.
    """
    if "percent" not in record:
        return bool(record["score"] >= (0.9 * PUBLISHED[name] if name in PUBLISHED else 800))
    return bool(record["percent"] >= 80 and 2 * record.get("error_mm_per_s", 0) <= record.get("command_mm_per_s", 0))


def outcome(name: str, record: Record) -> str:
    if not (measure := measure_of(name)):
        return ""
    words = f"{record['percent']}% {measure[0]}"
    if "error_mm_per_s" in record:
        words += f", error {record['error_mm_per_s'] / 1000:.2f} of {record['command_mm_per_s'] / 1000:.2f} m/s"
    return words


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for trial, run in sorted(records.items(), key=lambda item: ("percent" in item[1], item[0])):
        name = trial.env.removeprefix("playground/")
        cells = [trials.steps([run]), trials.seconds([run]), f"{run['score']:.{0 if run['score'] >= 100 else 1}f}"]
        rows.append(
            [name, *cells, PUBLISHED.get(name, ""), outcome(name, run), "yes" if learns(name, run) else "**no**"]
        )
    return trials.table(["task", "steps", "training, s", "return", "published", "episodes", "learns"], rows)


def train_and_score(trial: Trial) -> Record:
    return episodes.train(trial) | score(trial.env, episodes.folder_of(trial))


def run(trial: Trial) -> Record:
    """Each task gets a process of its own, since a process keeps every task that it has made."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(train_and_score, trial).result()


def main() -> None:
    tasks = [f"playground/{name}" for name in library.names()]
    parser, args = episodes.command_line(__doc__, tasks, "playground_tasks.jsonl")
    if args.score:
        if len(args.tasks) != 1:
            parser.error("--score needs the run's task: give one ENV")
        print(score(args.tasks[0], args.score))
        return
    wanted = [Trial("jaxrl", "ppo", task, seed) for task in args.tasks or tasks for seed in args.seeds]
    trials.complete(args.results, [] if args.report else wanted, run)
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
