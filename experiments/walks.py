"""Trains the walking robots with the `fast` preset, and scores each policy on C MuJoCo.

    python experiments/walks.py                        # go1-flat, seeds 0 to 2
    python experiments/walks.py g1-flat --seeds 0      # other tasks and seeds
    python experiments/walks.py --report               # the table of what is finished
    python experiments/walks.py --score DIR            # only score a run that exists

Finished runs are kept in the results file, and are not run again. Their folders stay in runs/robots, for `jaxrl play`.
"""

from pathlib import Path
from typing import Any

import episodes
import jax
import numpy as np
import trials
from trials import Record, Trial

import jaxrl

TASKS = ("go1-flat", "go1-rough", "g1-flat", "g1-rough")
LEAST_SWING_MS = {"go1-flat": 150, "g1-flat": 200}
"""Shorter swings are a shuffle. Go1's gait asks for 250 ms, of which about 210 are above 1 cm."""


def feet_off_the_ground(notes: dict[str, jax.Array]) -> jax.Array:
    """Go1's feet count from a height of 1 cm, and G1's when they no longer touch."""
    return notes["lifts"] > 0.01 if "lifts" in notes else notes["touching"] == 0


def swing_steps(off: np.ndarray) -> float:
    """Returns for how many steps a foot stays in the air. Each swing weighs by its length, so bounces count little."""
    age, squares = np.zeros(off.shape[1:]), 0.0
    for now in off:
        age = np.where(now, age + 1, 0)
        squares += (2 * age - 1)[now].sum()
    return squares / max(off.sum(), 1)


def score(folder: Path) -> Record:
    def watch(state: Any, timestep: jaxrl.TimeStep) -> dict[str, jax.Array]:
        return {"error": timestep.metrics["velocity_error"], "off": feet_off_the_ground(state.data.notes)}

    env = episodes.on_c_mujoco(folder)
    steps = episodes.play(env, jaxrl.load(folder), env.max_episode_steps, watch)
    playing = steps["playing"]
    return {
        "score": float(steps["reward"].sum(axis=0).mean()),
        "lasting_percent": round(100 * float((playing[-1] & ~steps["terminated"][-1]).mean())),
        "error_mm_per_s": round(1000 * float(steps["error"][playing].mean())),
        "air_percent": [round(100 * float(share)) for share in steps["off"][playing].mean(axis=0)],
        "swing_ms": round(1000 * env.dt * swing_steps(steps["off"] & playing[..., None])),
    }


def walks(env: str, record: Record) -> bool:
    """What the tests ask of a trained robot: that it stays up and takes steps, and on a flat floor follows commands."""
    steps = min(record["air_percent"]) >= 10 and record["swing_ms"] >= LEAST_SWING_MS.get(env, 0)
    if "rough" in env:
        return record["lasting_percent"] >= 80 and steps
    return record["lasting_percent"] >= 95 and record["error_mm_per_s"] < 200 and steps


def run(trial: Trial) -> Record:
    return episodes.train(trial) | score(episodes.folder_of(trial))


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for task in TASKS:
        if runs := trials.of_cell(records, "jaxrl", "ppo", task):
            seeds = f"{sum(walks(task, run) for run in runs)} of {len(runs)}"
            lasting = trials.span(run["lasting_percent"] for run in runs)
            error = trials.span((run["error_mm_per_s"] / 1000 for run in runs), ".3f")
            air = trials.span(share for run in runs for share in run["air_percent"])
            swing = trials.span((run["swing_ms"] / 1000 for run in runs), ".2f")
            rows.append([task, trials.steps(runs), trials.seconds(runs), seeds, f"{lasting}%", error, f"{air}%", swing])
    scored = ["no fall", "velocity error, m/s", "air time", "swing, s"]
    return trials.table(["task", "steps", "training, s", "seeds that walk", *scored], rows)


def main() -> None:
    _, args = episodes.command_line(__doc__, TASKS, "walks.jsonl")
    if args.score:
        print(score(args.score))
        return
    wanted = [Trial("jaxrl", "ppo", task, seed) for task in args.tasks or TASKS[:1] for seed in args.seeds]
    trials.complete(args.results, [] if args.report else wanted, run)
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
